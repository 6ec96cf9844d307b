"""Python keeps no bytecode for a zipapp, so every agent would compile the same files. This keeps it, by their text."""

import _imp
import importlib.util
import marshal
import os
import zipimport
from pathlib import Path


def keep_bytecode():
    compile_source = zipimport._compile_source

    def compile_once(name, source):
        saved = Path(os.environ["WARM_PYTHON"], f"{importlib.util.source_hash(source).hex()}.code")
        if not saved.exists():
            partial = saved.with_suffix(f".{os.getpid()}")
            partial.write_bytes(marshal.dumps(compile_source(name, source)))
            partial.replace(saved)
        code = marshal.loads(saved.read_bytes())
        _imp._fix_co_filename(code, name)
        return code

    zipimport._compile_source = compile_once
