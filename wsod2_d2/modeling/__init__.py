"""What every method's model shares: backbones, the meta-architecture, the heads' interface."""
