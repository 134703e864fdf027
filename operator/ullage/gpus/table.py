"""Common GPUs. docs/reference/gpus.md says where the figures come from."""

from dataclasses import dataclass

from ullage.api.units import GIB, MIB

GPUS_IN_A_SERVER = 8

# CUDA sees less than the label says. This covers the gap on every card that was observed.
_DRIVER_BYTES = 0.4 * GIB
_DRIVER_SHARE = 0.006


@dataclass(frozen=True)
class Card:
    """A model of GPU."""

    name: str
    """The name that people give it."""
    product: str
    """The name that its vendor's node labeller gives it."""
    nominal_gb: int
    label_mib: int
    bandwidth_gb_per_second: int
    teraflops: int
    """Dense peak, 16 bits summed in 32. Recalled from data sheets: not checked or measured."""
    compute_capability: str | None
    observed_gib: float | None = None
    """What CUDA reports in public logs. Where there is none, it is `less_driver_memory`."""
    mig_slices: int = 0
    extra_words: str = ""
    """Words that people add although the label lacks them."""

    @property
    def memory_bytes(self) -> int:
        if self.observed_gib is None:
            return less_driver_memory(self.label_mib * MIB)
        return int(self.observed_gib * GIB)

    @property
    def is_amd(self) -> bool:
        return self.product.startswith("AMD-")


def less_driver_memory(label_bytes: int) -> int:
    return int(label_bytes * (1 - _DRIVER_SHARE) - _DRIVER_BYTES)


_GEFORCE = "NVIDIA-GeForce-RTX-"
_PRO_6000_SERVER = "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"
_PRO_6000_WORKSTATION = "NVIDIA-RTX-PRO-6000-Blackwell-Workstation-Edition"

# Where two cards of one size answer to one name, the commoner comes first.
CARDS = (
    Card("T4", "Tesla-T4", 16, 15360, 320, 65, "7.5", 14.56),
    Card("T4G", "NVIDIA-T4G", 16, 15360, 320, 65, "7.5"),
    Card("V100-16GB", "Tesla-V100-SXM2-16GB", 16, 16384, 900, 125, "7.0"),
    Card("V100-PCIe-16GB", "Tesla-V100-PCIE-16GB", 16, 16384, 900, 112, "7.0"),
    Card("V100-32GB", "Tesla-V100-SXM2-32GB", 32, 32768, 900, 125, "7.0"),
    Card("V100-PCIe-32GB", "Tesla-V100-PCIE-32GB", 32, 32768, 900, 112, "7.0"),
    Card("A2", "NVIDIA-A2", 16, 15356, 200, 18, "8.6"),
    Card("A16", "NVIDIA-A16", 16, 15356, 200, 18, "8.6"),  # One of a board's four GPUs.
    Card("L4", "NVIDIA-L4", 24, 23034, 300, 121, "8.9", 22.03),
    Card("A10G", "NVIDIA-A10G", 24, 23028, 600, 70, "8.6", 22.06),
    Card("A10", "NVIDIA-A10", 24, 23028, 600, 125, "8.6"),
    Card("A30", "NVIDIA-A30", 24, 24576, 933, 165, "8.0", None, 4),
    Card("A100-40GB", "NVIDIA-A100-SXM4-40GB", 40, 40960, 1555, 312, "8.0", 39.49, 7),
    Card("A100-PCIe-40GB", "NVIDIA-A100-PCIE-40GB", 40, 40960, 1555, 312, "8.0", None, 7),
    Card("A40", "NVIDIA-A40", 48, 46068, 696, 150, "8.6"),
    Card("L40S", "NVIDIA-L40S", 48, 46068, 864, 362, "8.9", 44.39),
    Card("L40", "NVIDIA-L40", 48, 46068, 864, 181, "8.9"),
    Card("L20", "NVIDIA-L20", 48, 46068, 864, 120, "8.9"),
    Card("A100-80GB", "NVIDIA-A100-SXM4-80GB", 80, 81920, 2039, 312, "8.0", 79.15, 7),
    Card("A100-PCIe-80GB", "NVIDIA-A100-80GB-PCIe", 80, 81920, 1935, 312, "8.0", None, 7),
    Card("A800-80GB", "NVIDIA-A800-SXM4-80GB", 80, 81920, 2039, 312, "8.0", None, 7),
    Card("H100", "NVIDIA-H100-80GB-HBM3", 80, 81559, 3350, 989, "9.0", 79.18, 7, "SXM"),
    Card("H100-PCIe", "NVIDIA-H100-PCIe", 80, 81559, 2000, 756, "9.0", None, 7),
    Card("H100-NVL", "NVIDIA-H100-NVL", 94, 95830, 3900, 835, "9.0", None, 7),
    Card("H800", "NVIDIA-H800", 80, 81559, 3350, 989, "9.0", None, 7, "SXM"),
    Card("H20", "NVIDIA-H20", 96, 97871, 4000, 148, "9.0", None, 7),
    Card("H20-3e", "NVIDIA-H20-3e", 141, 143771, 4800, 148, "9.0", None, 7),
    Card("H200", "NVIDIA-H200", 141, 143771, 4800, 989, "9.0", 139.7, 7, "SXM"),
    Card("H200-NVL", "NVIDIA-H200-NVL", 141, 143771, 4800, 835, "9.0", None, 7),
    Card("GH200", "NVIDIA-GH200-480GB", 96, 97871, 4000, 989, "9.0", None, 7),
    Card("GH200-144GB", "NVIDIA-GH200-144G-HBM3e", 144, 146831, 4900, 989, "9.0", None, 7),
    Card("B200", "NVIDIA-B200", 180, 183359, 7700, 2250, "10.0", 178.34, 7, "SXM"),
    Card("GB200", "NVIDIA-GB200", 186, 189471, 8000, 2500, "10.0", None, 7),
    Card("B300", "NVIDIA-B300-SXM6-AC", 288, 275040, 7700, 2250, "10.3", 267.69, 7),
    Card("GB10", "NVIDIA-GB10", 128, 122565, 273, 125, "12.1", extra_words="DGX Spark"),
    Card("RTX-PRO-6000", _PRO_6000_SERVER, 96, 97887, 1597, 480, "12.0", 94.97, 4),
    Card("RTX-PRO-6000-Workstation", _PRO_6000_WORKSTATION, 96, 97887, 1792, 504, "12.0", 94.97),
    Card("RTX-A4000", "NVIDIA-RTX-A4000", 16, 16376, 448, 77, "8.6"),
    Card("RTX-A4500", "NVIDIA-RTX-A4500", 20, 20470, 640, 95, "8.6"),
    Card("RTX-A5000", "NVIDIA-RTX-A5000", 24, 24564, 768, 111, "8.6"),
    Card("RTX-A6000", "NVIDIA-RTX-A6000", 48, 49140, 768, 155, "8.6"),
    Card("RTX-4000-Ada", "NVIDIA-RTX-4000-Ada-Generation", 20, 20475, 360, 107, "8.9"),
    Card("RTX-4000-SFF-Ada", "NVIDIA-RTX-4000-SFF-Ada-Generation", 20, 20475, 280, 77, "8.9"),
    Card("RTX-5000-Ada", "NVIDIA-RTX-5000-Ada-Generation", 32, 32760, 576, 261, "8.9"),
    Card("RTX-6000-Ada", "NVIDIA-RTX-6000-Ada-Generation", 48, 49140, 960, 364, "8.9"),
    Card("RTX-3060", f"{_GEFORCE}3060", 12, 12288, 360, 25, "8.6"),
    Card("RTX-3070", f"{_GEFORCE}3070", 8, 8192, 448, 41, "8.6"),
    Card("RTX-3080", f"{_GEFORCE}3080", 10, 10240, 760, 60, "8.6"),
    Card("RTX-3080-Ti", f"{_GEFORCE}3080-Ti", 12, 12288, 912, 68, "8.6"),
    Card("RTX-3090", f"{_GEFORCE}3090", 24, 24576, 936, 71, "8.6", 23.56),
    Card("RTX-3090-Ti", f"{_GEFORCE}3090-Ti", 24, 24564, 1008, 80, "8.6"),
    Card("RTX-4060", f"{_GEFORCE}4060", 8, 8188, 272, 30, "8.9"),
    Card("RTX-4060-Ti-16GB", f"{_GEFORCE}4060-Ti", 16, 16380, 288, 44, "8.9"),
    Card("RTX-4070", f"{_GEFORCE}4070", 12, 12282, 504, 58, "8.9"),
    Card("RTX-4070-Ti-Super", f"{_GEFORCE}4070-Ti-SUPER", 16, 16376, 672, 88, "8.9"),
    Card("RTX-4080", f"{_GEFORCE}4080", 16, 16376, 717, 97, "8.9"),
    Card("RTX-4080-Super", f"{_GEFORCE}4080-SUPER", 16, 16376, 736, 104, "8.9"),
    Card("RTX-4090", f"{_GEFORCE}4090", 24, 24564, 1008, 165, "8.9", 23.52),
    Card("RTX-5060-Ti-16GB", f"{_GEFORCE}5060-Ti", 16, 16311, 448, 47, "12.0"),
    Card("RTX-5070", f"{_GEFORCE}5070", 12, 12227, 672, 62, "12.0"),
    Card("RTX-5070-Ti", f"{_GEFORCE}5070-Ti", 16, 16303, 896, 88, "12.0"),
    Card("RTX-5080", f"{_GEFORCE}5080", 16, 16303, 960, 113, "12.0"),
    Card("RTX-5090", f"{_GEFORCE}5090", 32, 32607, 1792, 210, "12.0", 31.35),
    Card("MI210", "AMD-Instinct-MI210", 64, 65536, 1638, 181, None),
    # One of its two dies.
    Card("MI250", "AMD-Instinct-MI250", 64, 65536, 1638, 181, None, extra_words="MI250X"),
    Card("MI300X", "AMD-Instinct-MI300X", 192, 196608, 5300, 1307, None),
    Card("MI325X", "AMD-Instinct-MI325X", 256, 262144, 6000, 1307, None),
    Card("MI350X", "AMD-Instinct-MI350X", 288, 294912, 8000, 2300, None),
    Card("MI355X", "AMD-Instinct-MI355X", 288, 294912, 8000, 2500, None),
)
CARD_BY_NAME = {card.name: card for card in CARDS}

# PCI ids, as a card and as a virtual function.
AMD_DEVICE_IDS = {
    "MI210": ("740f",),
    "MI250": ("7408", "740c"),
    "MI300X": ("74a1", "74a9", "74b5", "74bd"),
    "MI325X": ("74a5", "74b9"),
    "MI350X": ("75a0", "75b0"),
    "MI355X": ("75a3", "75b3"),
}
CARD_BY_AMD_ID = {id_: CARD_BY_NAME[name] for name, ids in AMD_DEVICE_IDS.items() for id_ in ids}
AMD_COMPUTE_UNITS = {"MI300X": 304, "MI325X": 304, "MI350X": 256, "MI355X": 256}
