"""Models whose reports have layers that repeat, or names that are awkward."""

import fusile
from fusile import ops
from small_models import floats

# Each would act if it were taken for markup, for code or for the end of a comment.
AWKWARD_NAMES = [
    "</script><script>document.title = 'changed'</script>",
    "<img src=x onerror=\"document.title = 'changed'\"> &amp; <!--",
    "{{report}} {{page.js}} {} %s $& `${1}`",
    "*/ #error code /*",
    "first\n#error code\rret void \x1b[2J",
    "a line that goes on \\",
    "??/ é \u2028 名前",
]


def residual_layers(count, device="cpu"):
    """Two kernels for each layer: a scan, and a product that adds the residual."""
    g = fusile.GraphBuilder()
    x = g.input("x", "float32", [8, 32])
    w = g.constant(floats(32, 32) / 32)
    for layer in range(count):
        g.name_nodes(f"layer{layer}/scan")
        running = ops.cumsum(x, 0)
        g.name_nodes(f"layer{layer}/product")
        x = running @ w + x
    g.output("y", x)
    return g.compile(device=device)


def awkward_model(device="cpu"):
    g = fusile.GraphBuilder()
    x = g.input(AWKWARD_NAMES[0], "float32", [4, 8])
    for name in AWKWARD_NAMES:
        g.name_nodes(name)
        x = ops.tanh(x)
    g.output(AWKWARD_NAMES[1], x)
    return g.compile(device=device)
