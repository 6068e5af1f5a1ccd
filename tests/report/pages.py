"""Reads a page back as a browser would see it."""

import base64
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
from PIL import Image


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sections, self.addresses, self._images = set(), [], [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.addresses += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "img":
            kind, content = attributes["src"].split(",")
            self._images.append((attributes["alt"], "svg" in kind, base64.b64decode(content)))

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            self.texts.append(data.strip())
            self.sections += [data] * (self.lasttag == "h2")

    def pictures(self, words=""):
        found = [content for alt, is_chart, content in self._images if not is_chart and words in alt]
        return [np.asarray(Image.open(io.BytesIO(content))) for content in found]

    def charts(self, words=""):
        """The texts in each chart whose description has `words`."""
        found = [ElementTree.fromstring(svg) for alt, is_chart, svg in self._images if is_chart and words in alt]
        return [[text.text for text in svg.iterfind(".//{*}text")] for svg in found]
