# `make setup` takes PYTHON, TORCH, TORCH_INDEX, DALI, EXTRAS and CONSTRAINTS: see docs/hardware.md.
FIND_PYTHON := sh scripts/python.sh
BIN := .venv/bin
READY := .venv/.ready
# Each worker takes a run of neighbouring tests, which share fixtures. One that is done takes over from another.
PYTEST := $(BIN)/pytest --dist worksteal
APART := $(addprefix --ignore=tests/,cuda_sim backends cluster kubernetes legacy)

.PHONY: bench test test-integration test-cuda-sim backend-extras test-backends test-cluster test-kubernetes test-legacy setup lint analysis ui gpu-check package-check constraints docs

bench: $(READY)
	$(BIN)/python -m src.train study=quick $(ARGS)
	@for word in $(ARGS); do case "$$word" in store=*) set -- --store "$${word#store=}";; esac; done; \
		set -x; $(BIN)/scalemark report "$$@"

test: $(READY)
	$(PYTEST) -n 2 $(APART) -m "not integration" $(ARGS)

# Three workers for two cores, here and on the cluster: many of these tests wait for a stall or a timeout.
test-integration: $(READY)
	$(PYTEST) -n 3 $(APART) -m integration $(ARGS)

# The CUDA code on a simulated node. Without ARGS, it also checks which statements were executed.
test-cuda-sim: $(READY)
	rm -rf .venv/cuda-sim && mkdir .venv/cuda-sim
	CUDA_SIM_COVERAGE=$$PWD/.venv/cuda-sim $(PYTEST) -n 2 tests/cuda_sim $(ARGS)
	$(if $(ARGS),,PYTHONPATH=tests $(BIN)/python -m support.cuda_sim.executed .venv/cuda-sim)

backend-extras: $(READY)
	$(BIN)/python scripts/setup_venv.py --add timm onnx tensorflow hf fp8

test-backends: backend-extras
	SCALEMARK_BACKENDS=required $(PYTEST) -n 2 tests/backends $(ARGS)

# As root, after scripts/cluster_tools.sh.
test-cluster: $(READY)
	SCALEMARK_CLUSTER=required $(PYTEST) -n 3 tests/cluster $(ARGS)

# As root, on cgroup v1, after scripts/kubernetes_tools.sh.
test-kubernetes: $(READY)
	SCALEMARK_CLUSTER=required $(PYTEST) -n 0 tests/kubernetes $(ARGS)

# Builds some 5 GB of retired frameworks with micromamba, in .venv/legacy or SCALEMARK_LEGACY.
test-legacy: $(READY)
	scripts/legacy_envs.sh
	$(BIN)/pytest tests/legacy $(ARGS)

setup:
	$(FIND_PYTHON) scripts/setup_venv.py

$(READY): pyproject.toml constraints.txt
	$(FIND_PYTHON) scripts/setup_venv.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p scalemark
	$(BIN)/mypy src/train.py scripts benchmarks
	$(BIN)/lint-imports --no-logo

# docs/keys.md and docs/findings.md, from the schema and the registry.
docs: $(READY)
	$(BIN)/python scripts/reference.py

analysis: $(READY)
	$(BIN)/scalemark report $(ARGS)

ui: $(READY)
	$(BIN)/scalemark ui $(ARGS)

# Installs nothing, so that it runs on a machine with no network.
gpu-check:
	$(if $(wildcard $(READY)),$(BIN)/python,$(FIND_PYTHON)) scripts/gpu_check.py $(ARGS)

package-check: $(READY)
	$(BIN)/python scripts/package_check.py

# After `make setup CONSTRAINTS=none` in a new .venv, and all the tests. torch chooses its own CUDA libraries.
constraints:
	{ echo "# The tested versions, which \`make setup\` prefers. \`make constraints\` writes this file."; \
		$(BIN)/pip freeze --exclude-editable | grep -Ev '^(cuda-|triton=|nvidia-(cu|nccl|nvjitlink|nvshmem|nvtx))'; } >constraints.txt
