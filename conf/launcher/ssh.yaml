# The system's ssh, with the user's own configuration. The nodes need share no files with this machine.
name: ssh
allocation: ssh
command: [ssh]
