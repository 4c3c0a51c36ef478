"""Teaches gdb about simulated enclaves, which the dynamic linker knows nothing of."""

import os

import gdb


class EnclaveLoaded(gdb.Breakpoint):
    """libsgx_urts_sim calls motte_enclave_loaded(file, base) before an enclave first runs."""

    def stop(self):
        file = gdb.parse_and_eval("(char *)$rdi").string("utf-8", "surrogateescape")
        base = int(gdb.parse_and_eval("$rsi"))
        if os.path.isfile(file) and file.isprintable():
            quoted = file.replace("\\", "\\\\").replace('"', '\\"')
            gdb.execute(f'with confirm off -- add-symbol-file "{quoted}" -o {base}', to_string=True)
        return False


gdb.execute("set breakpoint pending on")
EnclaveLoaded("motte_enclave_loaded", internal=True)
