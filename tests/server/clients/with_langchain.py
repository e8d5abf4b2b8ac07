import os

import openai
import pytest
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from pydantic import BaseModel


class Verdict(BaseModel):
    cold: bool


with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
    OpenAIEmbeddings(model=os.environ["EMBEDDING_MODEL"]).embed_query("ice")
embeddings = OpenAIEmbeddings(model=os.environ["EMBEDDING_MODEL"], check_embedding_ctx_length=False)
assert list(map(len, embeddings.embed_documents(["ice", "fire"]))) == [384, 384]

for settings in ({}, {"use_responses_api": True}):
    chat = ChatOpenAI(model=os.environ["CHAT_MODEL"], **settings)
    assert "Paris" in "".join(chunk.text for chunk in chat.stream("What is the capital of France?"))
    assert isinstance(chat.with_structured_output(Verdict).invoke("Is ice cold?"), Verdict)
