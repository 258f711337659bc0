from dynuq.report.words.names import loss_label

__all__ = ["loss_label"]
