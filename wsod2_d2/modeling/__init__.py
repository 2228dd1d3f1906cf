"""The networks. Importing this package registers them with Detectron2."""

from wsod2_d2.modeling import backbone, meta_arch
from wsod2_d2.modeling.roi_heads import heat, light, oicr, wsddn, wsod2, zldn

__all__ = ["backbone", "heat", "light", "meta_arch", "oicr", "wsddn", "wsod2", "zldn"]
