"""Users' scripts that happen to be named like modules."""


def plant_modules(folder):
    for name in ("copy", "random", "typing", "psutil", "msgspec", "prefect", "dvc", "induda"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('{name}.py was run')\n")
