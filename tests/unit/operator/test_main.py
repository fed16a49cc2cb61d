import subprocess
import sys


def list_imported_modules(module):
    code = f"import sys, {module}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_operator_imports_no_numerical_or_storage_package():
    modules = list_imported_modules("alround_operator.main")
    assert "kubernetes" in modules
    assert not modules & {"numpy", "torch", "ray", "botocore", "alround"}
