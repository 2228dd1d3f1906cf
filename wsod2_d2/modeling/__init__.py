"""The networks. Importing this package registers them with Detectron2."""

from wsod2_d2.modeling import backbone, meta_arch
from wsod2_d2.modeling.roi_heads import oicr, wsddn, wsod2, zldn

__all__ = ["backbone", "meta_arch", "oicr", "wsddn", "wsod2", "zldn"]
