"""Gets SPIR-V from what a user passes, with Khronos's tools where they are installed."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from hal.core.errors import FailedPreconditionError, InvalidArgumentError

TARGET = "--target-env", "vulkan1.2"
GLSL_SUFFIXES = ".comp", ".glsl"


def read_source(source: object) -> bytes:
    """Return the SPIR-V for bytes, GLSL text, or the path of either."""
    if isinstance(source, str) and "#version" in source:
        return compile_glsl(source)
    if isinstance(source, str | os.PathLike):
        if isinstance(source, str) and "\n" in source:
            raise InvalidArgumentError("GLSL source needs a #version line, such as '#version 450'")
        path = Path(os.fsdecode(source))
        data = path.read_bytes()
        if path.suffix in GLSL_SUFFIXES:
            return compile_glsl(data.decode(errors="replace"), path.parent)
        return data
    try:
        return memoryview(source).tobytes()  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"source must be SPIR-V bytes, GLSL text or a path, not {type(source).__name__}"
        ) from None


def compile_glsl(text: str, includes: Path = Path()) -> bytes:
    """Return the SPIR-V of a compute shader."""
    compiler = shutil.which("glslangValidator") or shutil.which("glslang")
    if compiler is None:
        raise FailedPreconditionError(
            "compiling GLSL needs glslangValidator (on Debian and Ubuntu: glslang-tools); "
            "SPIR-V loads without it"
        )
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "shader.spv")
        options = "--quiet", "--stdin", "-S", "comp", f"-I{includes.absolute()}", "-o", str(output)
        complaint = run_tool([compiler, *TARGET, *options], text.encode())
        if complaint is not None:
            raise InvalidArgumentError(f"the GLSL does not compile:\n{complaint}")
        return output.read_bytes()


def validate(code: bytes, scalar_layout: bool) -> None:
    """Refuse a module that spirv-val finds fault with, if that is installed."""
    validator = shutil.which("spirv-val")
    if validator is not None:
        layout = "--scalar-block-layout" if scalar_layout else "--uniform-buffer-standard-layout"
        complaint = run_tool([validator, *TARGET, layout, "-"], code)
        if complaint is not None:
            raise InvalidArgumentError(f"the SPIR-V module is not valid:\n{complaint}")


def run_tool(command: list[str], data: bytes) -> str | None:
    """Return what a tool said if it failed, else None."""
    finished = subprocess.run(command, input=data, capture_output=True, check=False)
    if finished.returncode == 0:
        return None
    return (finished.stdout + finished.stderr).decode(errors="replace").strip()
