"""A real Kubernetes on one machine: a control plane and two kubelets, in namespaces with no route out.

`scripts/kubernetes_tools.sh` installs what it needs. To keep one up by hand, see `__main__.py`.
"""
