from ..kind import LeafKind


class Kind(LeafKind):
    name, layer = "category", "Category"
    default_for = "flag", "enum"
