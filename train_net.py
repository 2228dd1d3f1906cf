#!/usr/bin/env python
"""Train or score a detector: python train_net.py --config-file configs/wsod2_voc.yaml"""

from wsod2_d2.cli.starting import heavy_imports

with heavy_imports():
    from wsod2_d2.cli.train_net import main

if __name__ == "__main__":
    main()
