"""Annotations, which say nothing that tracing needs."""


class Annotation:
    def __class_getitem__(cls, _: object) -> type:
        return cls


tensor = mutable_tensor = scalar = Annotation
