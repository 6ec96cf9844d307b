"""Shards written by the protobuf wire format's rules, apart from our own writer. Checksums are left at zero."""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def record(image, label, packed=True):
    numbers = field(1, varint(label)) if packed else b"\x08" + varint(label)
    features = {b"image/class/label": field(3, numbers), b"image/note": field(2, b"\x0d1234")}
    features[b"image/encoded"] = field(1, field(1, image))
    example = field(1, b"".join(field(1, field(1, key) + field(2, value)) for key, value in features.items()))
    return len(example).to_bytes(8, "little") + bytes(4) + example + bytes(4)


def pack(folders, target, first_label=1, shards=2, split="train"):
    files = [(path, label) for label, own in enumerate(sorted(folders.iterdir())) for path in sorted(own.iterdir())]
    target.mkdir(parents=True, exist_ok=True)
    for number in range(shards):
        records = (record(path.read_bytes(), label + first_label) for path, label in files[number::shards])
        (target / f"{split}-{number:05d}-of-{shards:05d}").write_bytes(b"".join(records))
    return target
