"""Text that a page or an artifact could mistake for markup."""

LABELS = [
    "</script><script>window.ran=1</script>",
    "<img src=x onerror=window.ran=1>",
    "![a](http://127.0.0.1:9/a.png) [b](/b)",
    "a | **b** `c` _d_ ~~e~~ \\ &amp;",
    "{{ 7 * 7 }} ]]> 日本語",
]
FILE = "<b onclick='x'>*a* & \"b\".csv"
