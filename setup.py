from setuptools import find_packages, setup

# configs/ stays at the top of the clone, as in Detectron2, and ships inside the package.
setup(
    packages=[*find_packages(include=["wsod2_d2*"]), "wsod2_d2.configs"],
    package_dir={"wsod2_d2.configs": "configs"},
    package_data={
        "wsod2_d2.configs": ["**/*.yaml", "*/*.json"],
        "wsod2_d2.report": ["*.html"],
        "wsod2_d2.fast": ["*.safetensors"],
        "wsod2_d2.review": ["static/*"],
    },
)
