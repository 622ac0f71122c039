"""The `rows.map` function of table.yaml. It belongs in the project's folder."""


def clean(row, currency):
    if row["status"] == "cancelled":
        return None
    price = row.pop("price").removeprefix(currency).replace(",", "")
    return {**row, "amount": float(price), "goods": row["goods"].split("|")}
