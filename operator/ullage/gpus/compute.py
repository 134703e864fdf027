"""How fast each card multiplies. Only simulations use it; no plan depends on it."""

from ullage.gpus.table import Card

# Peak dense TFLOPS in 16 bits, summed in 32. Recalled from the vendors' data sheets: neither
# checked against them nor measured.
_NAMES_BY_TERAFLOPS = {
    18: "A2 A16",
    25: "RTX-3060",
    30: "RTX-4060",
    41: "RTX-3070",
    44: "RTX-4060-Ti-16GB",
    47: "RTX-5060-Ti-16GB",
    58: "RTX-4070",
    60: "RTX-3080",
    62: "RTX-5070",
    65: "T4 T4G",
    68: "RTX-3080-Ti",
    70: "A10G",
    71: "RTX-3090",
    77: "RTX-A4000 RTX-4000-SFF-Ada",
    80: "RTX-3090-Ti",
    88: "RTX-4070-Ti-Super RTX-5070-Ti",
    95: "RTX-A4500",
    97: "RTX-4080",
    104: "RTX-4080-Super",
    107: "RTX-4000-Ada",
    111: "RTX-A5000",
    112: "V100-PCIe-16GB V100-PCIe-32GB",
    113: "RTX-5080",
    120: "L20",
    121: "L4",
    125: "V100-16GB V100-32GB A10 GB10",
    148: "H20 H20-3e",
    150: "A40",
    155: "RTX-A6000",
    165: "A30 RTX-4090",
    181: "L40 MI210 MI250",
    210: "RTX-5090",
    261: "RTX-5000-Ada",
    312: "A100-40GB A100-PCIe-40GB A100-80GB A100-PCIe-80GB A800-80GB",
    362: "L40S",
    364: "RTX-6000-Ada",
    480: "RTX-PRO-6000",
    504: "RTX-PRO-6000-Workstation",
    756: "H100-PCIe",
    835: "H100-NVL H200-NVL",
    989: "H100 H800 H200 GH200 GH200-144GB",
    1307: "MI300X MI325X",
    2250: "B200 B300",
    2300: "MI350X",
    2500: "GB200 MI355X",
}
FLOPS_BY_NAME = {
    name: teraflops * 1e12
    for teraflops, names in _NAMES_BY_TERAFLOPS.items()
    for name in names.split()
}


def has_fast_links(card: Card) -> bool:
    """Whether such cards usually talk over NVLink or Infinity Fabric, and not over PCIe."""
    return "SXM" in card.product + card.further_words or card.name.startswith(("GB200", "MI3"))
