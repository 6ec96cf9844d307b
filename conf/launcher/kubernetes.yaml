# kubectl, with your own context. One Job holds a pod of runtime.image on each node for the whole command.
name: kubernetes
allocation: kubernetes
command: [kubectl]
