"""What a template wants of a message, such as its content as a list of parts, judged by its source."""

from jinja2 import nodes

from gateway.tokenization.chat import sandbox
from gateway.tokenization.chat.template import ChatTemplate


def vllm_passes_parts(template: ChatTemplate) -> bool:
    """True if it loops over the content of a message: directly, through a macro or as `content`."""
    tree = sandbox.parse(template.source)
    lists = _aliases(tree, "messages")
    loops = list(tree.find_all(nodes.For))
    targets = [loop.target for loop in loops if _variable(loop.iter) in lists]
    messages = {target.name for target in targets if isinstance(target, nodes.Name)}
    if len(targets) != sum(isinstance(target, nodes.Name) for target in targets):
        return False  # vLLM gives up on a loop that unpacks its messages.

    names = {id(loop): {"content"} for loop in loops}
    for macro in tree.find_all(nodes.Macro):
        parameters = _content_parameters(tree, macro, messages)
        names.update({id(loop): parameters for loop in macro.find_all(nodes.For)})
    for loop in loops:
        is_named = isinstance(loop.iter, nodes.Name) and loop.iter.name in names[id(loop)]
        if is_named or _content_owner(loop.iter) in messages:
            return True
    return False


def sglang_passes_parts(template: ChatTemplate) -> bool:
    """True if it mentions media, or loops over the content of a variable that is named like a message."""
    if any(word in template.source for word in ("image", "audio", "video", "vision")):
        return True
    loops = sandbox.parse(template.source).find_all(nodes.For)
    return any(_content_owner(loop.iter) in ("message", "msg", "m") for loop in loops)


def reads_thinking(template: ChatTemplate) -> bool:
    """True if it may look for a message's reasoning under the name `thinking`."""
    tree = sandbox.parse(template.source)
    attributes = (node.attr for node in tree.find_all(nodes.Getattr))
    return "thinking" in (*attributes, *(node.value for node in tree.find_all(nodes.Const)))


def _aliases(tree: nodes.Template, name: str) -> set[str]:
    """The variables and namespace attributes that hold `name`, or a selection from it."""
    copies: list[tuple[str, str | None]] = []
    for assignment in tree.find_all(nodes.Assign):
        target, value = assignment.target, assignment.node
        if isinstance(target, nodes.NSRef):
            copies.append((f"{target.name}.{target.attr}", _variable(value)))
        elif isinstance(target, nodes.Name):
            copies.append((target.name, _variable(value)))
            if isinstance(value, nodes.Call) and _path(value.node) == "namespace":
                copies += [(f"{target.name}.{item.key}", _variable(item.value)) for item in value.kwargs]
    found = {name}
    while more := {copy for copy, original in copies if original in found} - found:
        found |= more
    return found


def _content_parameters(tree: nodes.Template, macro: nodes.Macro, messages: set[str]) -> set[str]:
    """The parameters through which some call hands this macro a message's content."""
    names = [parameter.name for parameter in macro.args]
    passed: list[tuple[str, nodes.Node]] = []
    for call in tree.find_all(nodes.Call):
        if _path(call.node) == macro.name:
            passed += zip(names, call.args, strict=False)
            passed += [(keyword.key, keyword.value) for keyword in call.kwargs if keyword.key in names]
    return {name for name, value in passed if _content_owner(value) in messages}


def _content_owner(node: nodes.Node) -> str | None:
    """The `x` of `x.content` or `x["content"]`."""
    match _unwrap(node):
        case nodes.Getattr(node=owner, attr="content"):
            return _path(owner)
        case nodes.Getitem(node=owner, arg=nodes.Const(value="content")):
            return _path(owner)
    return None


def _variable(node: nodes.Node) -> str | None:
    return _path(_unwrap(node))


def _unwrap(node: nodes.Node) -> nodes.Node:
    """Look through filters, tests and slices."""
    match node:
        case nodes.Filter(node=inner) | nodes.Test(node=inner) if inner is not None:
            return _unwrap(inner)
        case nodes.Getitem(node=inner, arg=nodes.Slice()):
            return _unwrap(inner)
    return node


def _path(node: nodes.Node) -> str | None:
    if isinstance(node, nodes.Getattr) and (owner := _path(node.node)):
        return f"{owner}.{node.attr}"
    return node.name if isinstance(node, nodes.Name) else None
