"""All the code that opens what an earlier release stored. docs/formats.md lists the formats.

It knows types of every other package, and so it stands outside their order.
"""
