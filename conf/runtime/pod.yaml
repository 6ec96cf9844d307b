# The pod's own image. launcher=kubernetes selects this.
name: pod
