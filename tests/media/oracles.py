"""What Hugging Face's own libraries give. It runs in an environment that has them.

`python -m tests.media.oracles DIR` fills DIR with side files, photographs and expected.pickle.
"""

import pickle
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from sentence_transformers import SentenceTransformer

HUB = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet50": "microsoft/resnet-50",
    "distilbert-sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
HUB_PROCESSORS = "google/vit-base-patch16-224", "facebook/dinov2-small", "facebook/detr-resnet-50"
PROCESSORS = """Beit Bit Blip CLIP ChineseCLIP ConvNext DeiT Detr MobileNetV1 MobileNetV2
    Segformer Siglip ViT"""
SKIMAGE = """astronaut.png camera.png chelsea.png coffee.png coins.png hubble_deep_field.jpg
    motorcycle_left.png retina.jpg rocket.jpg"""
TEXTS = [
    "The train to the coast was late again, but the view made up for the wait.",
    "how do I reset my password",
    "",
    "  Crème brûlée,\r\nnaïve café\tand ÅNGSTRÖM  ",
    "東京は雨です 🌧️ [SEP] مرحبا",
    "Glaciers form where more snow falls than melts. " * 20,  # over tokenizer.json's own 128
    "A dull plot, and it is far too long. " * 100,  # over every limit
]


def main(folder: Path) -> None:
    photos = [
        Path(find_spec("skimage").origin).with_name("data") / name for name in SKIMAGE.split()
    ]
    photos += sorted(Path(find_spec("sklearn").origin).parent.glob("datasets/images/*.jpg"))
    (exif := Image.Exif())[274] = 6
    Image.open(photos[2]).rotate(90, expand=True).save(folder / "turned.jpg", exif=exif)
    Image.open(photos[3]).convert("CMYK").save(folder / "cmyk.jpg")
    Image.open(photos[8]).rotate(90, expand=True).save(folder / "tall.webp")
    photos += [folder / name for name in ("turned.jpg", "cmyk.jpg", "tall.webp")]

    for name, hub in HUB.items():
        source = snapshot_download(hub, allow_patterns=["*.json"], ignore_patterns=["onnx/*"])
        shutil.copytree(
            source, folder / "models" / name, ignore=shutil.ignore_patterns("*.safetensors")
        )
    classify = transformers.pipeline("image-classification", HUB["resnet50"])
    sentiment = transformers.pipeline("text-classification", HUB["distilbert-sst2"])
    expected = {
        "texts": TEXTS,
        "photos": [path.read_bytes() for path in photos],
        "embeddings": SentenceTransformer(HUB["minilm"], device="cpu").encode(TEXTS),
        "top five": [[x["label"] for x in classify(str(path))] for path in photos],
        "sentiments": sentiment(TEXTS, truncation=True, function_to_apply="none"),
        "pixels": [*pixels(folder, [photos[1], photos[2], photos[-1]])],
    }
    (folder / "expected.pickle").write_bytes(pickle.dumps(expected))


def pixels(folder, photos):
    """Each processor with its defaults, with a bare number for a size, and as it saves itself."""
    places = [snapshot_download(x, allow_patterns=["*config.json"]) for x in HUB_PROCESSORS]
    for kind in PROCESSORS.split():
        for more in ("", ', "size": 201'):
            (place := folder / f"{kind}{len(more)}").mkdir()
            text = f'{{"image_processor_type": "{kind}ImageProcessor"{more}}}'
            (place / "preprocessor_config.json").write_text(text)
            places.append(place)
        load(place).save_pretrained(folder / kind)
        places.append(folder / kind)
    for place in places:
        files = {path.name: path.read_text() for path in Path(place).glob("*config.json")}
        for photo in photos:
            try:
                values = load(place)(Image.open(photo).convert("RGB"))["pixel_values"][0]
            except ValueError:  # the processor refuses these settings
                continue
            yield files, photo.read_bytes(), np.asarray(values)


def load(place):
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    return AutoImageProcessor.from_pretrained(place, backend="pil")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
