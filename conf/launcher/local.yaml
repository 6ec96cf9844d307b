# A process for each rank on this machine.
name: local
allocation: local
command: ["{python}", "{zipapp}", local, "{gpus}"]
