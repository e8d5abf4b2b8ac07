"""OpenAI's API."""

from .completions import ChatCompletions, Completions
from .embeddings import Embeddings
from .models import Models
from .rerank import Rerank
from .responses import Responses, StoredResponses

ROUTES = {
    "/v1/models": Models,
    "/v1/models/(.+)": Models,
    "/v1/completions": Completions,
    "/v1/chat/completions": ChatCompletions,
    "/v1/responses": Responses,
    "/v1/(?:responses/.+|conversations.*)": StoredResponses,
    "/v1/embeddings": Embeddings,
    "/v1/rerank": Rerank,
}
