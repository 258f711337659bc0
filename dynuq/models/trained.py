from dynuq.models.storage.model_file import model_path

__all__ = ["model_path"]
