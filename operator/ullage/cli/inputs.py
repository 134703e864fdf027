from ullage.inputs.declaration import Sources

__all__ = ["Sources"]
