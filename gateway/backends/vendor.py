"""A vendor from the table in `config/vendors.py`."""

from gateway.backends.client import ApiProfile
from gateway.backends.openai import OpenAI
from gateway.config.schema import OpenAISettings
from gateway.config.vendors import VENDORS
from gateway.protocols.openai.repairs import REPAIRS
from gateway.tokenization.styles import UNPROVEN
from gateway.wire.http import HttpClient


class Vendor(OpenAI):
    def __init__(self, name: str, settings: OpenAISettings, http: HttpClient) -> None:
        row = VENDORS[settings.type]
        self.profile = ApiProfile(row.url)
        self.provider = row.provider or settings.type
        self.apis = row.apis
        super().__init__(name, settings, http)
        self.tokenizer, self.render_style = None, UNPROVEN
        self.repairer.quirks = [REPAIRS[quirk] for quirk in row.quirks]
