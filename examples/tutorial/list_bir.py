"""Lists the instructions of a BIR file with their waits and signals: list_bir.py FILE.json"""

import json
import sys
from pathlib import Path
from typing import Any


def spell(expr: Any) -> str:
    match expr:
        case int():
            return str(expr)
        case {"axis": name} | {"regref": name}:
            return name
        case {"kind": "MinKind" | "MaxKind"}:
            return f"{expr['kind'][:3].lower()}({spell(expr['lhs'])}, {spell(expr['rhs'])})"
        case {"kind": "FloorDivKind" | "ModuloKind"}:
            operator = "%" if expr["kind"] == "ModuloKind" else "//"
            numerator = spell(expr["numer"])
            numerator = numerator if numerator.isalnum() else f"({numerator})"
            return f"({numerator}{operator}{expr['denom']})"
    parts = [
        ("" if term["coeff"] == 1 else f"{term['coeff']}*") + spell(term["idx"])
        for term in expr["terms"]
    ]
    if expr["c"]:
        parts.append(str(expr["c"]))
    return "+".join(parts).replace("+-", "-")


def list_block(block: dict[str, Any], indent: str) -> None:
    for item in block["instructions"]:
        sync = item.get("sync_info", {})
        print(f"{indent}{item['name']} {item['opcode']} {item.get('engine', '')}".rstrip())
        for wait in sync.get("on_wait", []):
            print(f"{indent}    wait s[{spell(wait['id'])}] >= {spell(wait['wait_value'])}")
        for update in sync.get("on_update", []):
            print(f"{indent}    signal s[{spell(update['id'])}]")
        for index, inner in enumerate(item.get("blocks", [])):
            if index and inner["instructions"]:
                print(indent + ("else" if item["opcode"] == "Branch" else "do"))
            list_block(inner, indent + "  ")


if __name__ == "__main__":
    list_block(json.loads(Path(sys.argv[1]).read_text())["functions"][0]["blocks"][0], "")
