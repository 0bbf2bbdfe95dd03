"""compare.py RELEASED.json CURRENT.json: names each promise of a library that a later one breaks.

Both files are rustdoc's JSON, from one toolchain. A promise is a sentence about a public item, with
the types that it involves. New promises are fine; one that is gone or differs is a break.
"""

import json
import sys

# The compiler implements these, and stable code cannot name them.
UNSTABLE_TRAITS = {"Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}


def kind_of(item):
    return next(iter(item["inner"].items()))


class Library:
    def __init__(self, path):
        with open(path, encoding="utf-8") as file:
            self.json = json.load(file)
        self.items = {int(key): item for key, item in self.json["index"].items() if item["crate_id"] == 0}
        self.exports = {}
        root = self.items[self.json["root"]]
        self.export_members(root, root["name"])

    def export_members(self, parent, prefix):
        """Finds each path by which a user can import an item, following `pub use`."""
        _, inner = kind_of(parent)
        for member in inner.get("items") or inner.get("variants", []):
            kind, use = kind_of(self.items[member])
            name, target = self.items[member]["name"], member
            if kind == "use":
                name, target = use["name"], use["id"]
                if use["is_glob"] and target in self.items:
                    self.export_members(self.items[target], prefix)
                    continue
            kind = kind_of(self.items[target])[0] if target in self.items else "import"
            self.exports[f"{prefix}::{name}", kind] = target
            if kind == "module":
                self.export_members(self.items[target], f"{prefix}::{name}")

    def promises(self, other):
        # A type goes by a path that both libraries have, so that a move or a new alias is no change.
        self.names = {}
        for export in sorted(self.exports, key=lambda export: (export not in other.exports, export)):
            self.names.setdefault(self.exports[export], export[0])
        self.found = {}
        self.waiting = [(path, target) for (path, _), target in self.exports.items()]
        while self.waiting:
            self.describe(*self.waiting.pop())
        return self.found

    def name(self, target, handed_out=False):
        if target in self.names:
            return self.names[target]
        if target not in self.items:
            path = self.json["paths"].get(str(target), {}).get("path")
            return f"{path[0]}::{path[-1]}" if path else "a private type"
        name = f"the unexported {self.items[target]['name']}"
        # A type that cannot be imported is still promised when a public item hands it out.
        if handed_out:
            self.names[target] = name
            self.waiting.append((name, target))
        return name

    def plain(self, value, handed_out=True):
        """`value` without what means nothing to a caller: rustdoc's ids, and the spelling of paths."""
        if isinstance(value, list):
            return [self.plain(part, handed_out) for part in value]
        if not isinstance(value, dict):
            return value
        if "id" in value and "path" in value:
            return [self.name(value["id"], handed_out), self.plain(value["args"], handed_out)]
        return {key: self.plain(part, handed_out) for key, part in value.items()}

    def promise(self, sentence, detail=None):
        self.found.setdefault(sentence, set()).add(json.dumps(self.plain(detail), sort_keys=True))

    def describe(self, path, target):
        if target not in self.items:
            return self.promise(f"{path} is exported", self.name(target))
        item = self.items[target]
        kind, inner = kind_of(item)
        exhaustive = "non_exhaustive" not in json.dumps(item["attrs"])
        self.promise(f"{path} is a public {kind.replace('_', ' ')}")
        if kind == "function":
            header, signature = dict(inner["header"]), inner["sig"]
            if header.pop("is_const"):
                self.promise(f"{path} is const")
            inputs = [[name == "self", self.plain(type_, False)] for name, type_ in signature["inputs"]]
            self.promise(f"{path} keeps its signature", [header, inner["generics"], inputs, signature["output"]])
        elif kind == "struct_field":
            self.promise(f"{path} keeps its type", inner)
        elif kind in ("constant", "assoc_const", "static", "type_alias", "assoc_type"):
            self.promise(f"{path} keeps its type", [inner.get(key) for key in ("type", "generics", "bounds")])
        elif kind in ("struct", "variant"):
            self.describe_fields(path, inner["kind"], exhaustive)
        elif kind == "enum":
            variants = self.describe_members(path, inner["variants"])
            if exhaustive and not inner["has_stripped_variants"]:
                self.promise(f"{path} has no variants but those it had", sorted(variants))
        elif kind == "trait":
            members = self.describe_members(path, inner["items"])
            required = sorted(name for name, member in members.items() if is_required(member))
            self.promise(f"{path} asks no more of its implementers", [required, inner["bounds"], inner["is_unsafe"]])
            if inner["is_dyn_compatible"]:
                self.promise(f"{path} can be used as dyn")
        if kind in ("struct", "enum", "trait"):
            self.promise(f"{path} keeps its generic parameters", inner["generics"])
            for block in inner.get("impls", []):
                self.describe_impl(path, self.items[block]["inner"]["impl"])

    def describe_members(self, path, members):
        members = {self.items[member]["name"]: self.items[member] for member in members}
        self.waiting += [(f"{path}::{name}", member["id"]) for name, member in members.items()]
        return members

    def describe_fields(self, path, shape, exhaustive):
        form, fields = ("unit", []) if isinstance(shape, str) else next(iter(shape.items()))
        if isinstance(fields, dict):
            fields = fields["fields"] + [None] * fields["has_stripped_fields"]
        names = self.describe_members(path, [field for field in fields if field is not None])
        if exhaustive and None not in fields:
            self.promise(f"{path} can be built from the fields it had", [form, sorted(names)])

    def describe_impl(self, path, block):
        trait = block["trait"]
        if trait is None:
            self.describe_members(path, block["items"])
        elif not (block["blanket_impl"] or block["is_negative"] or trait["path"].split("::")[-1] in UNSTABLE_TRAITS):
            members = [self.items[member] for member in block["items"] if member in self.items]
            types = {m["name"]: m["inner"]["assoc_type"]["type"] for m in members if "assoc_type" in m["inner"]}
            self.promise(f"{path} implements {self.name(trait['id'])}", [trait, block["for"], block["generics"], types])


def is_required(member):
    kind, inner = kind_of(member)
    return not inner[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]


def main():
    released, current = map(Library, sys.argv[1:])
    promised, kept = released.promises(current), current.promises(released)
    broken = sorted(sentence for sentence, details in promised.items() if not details <= kept.get(sentence, set()))
    for sentence in broken:
        print(f"no longer true: {sentence}", file=sys.stderr)
    if broken:
        sys.exit("The public library breaks its released promises; see CONTRIBUTING.md")
    print(f"The public library keeps its {len(promised)} released promises")


main()
