"""The list of recipes. Each adds an operator or a pattern, and gives its result or results."""

RECIPES = {"image": [], "sequence": [], "any": [], "bands": [], "rewrites": []}
SHAPE_RECIPES = []


def recipe(image=1, sequence=1, any=1, bands=0, rewrites=0, only=None):
    """The arguments are its weights in each theme of graph, and the format that it is for."""

    def add(function):
        for theme, weight in zip(RECIPES, (image, sequence, any, bands, rewrites), strict=True):
            RECIPES[theme].append((function, weight, only))
        return function

    return add


def shape_recipe(weight, only=None):
    """One for graphs that run over a series of shapes, whatever their theme."""

    def add(function):
        SHAPE_RECIPES.append((function, weight, only))
        return function

    return add
