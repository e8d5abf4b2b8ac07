"""Labelling tasks made from public data. docs/performance.md names the files that the folder must hold."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

BANK_TOPICS = {
    "card": "card_arrival|card_delivery_estimate|card_about_to_expire|activate_my_card|order_physical_card",
    "transfer": "cancel_transfer|failed_transfer|pending_transfer|transfer_timing|declined_transfer",
    "exchange": "exchange_rate|exchange_via_app|exchange_charge",
    "identity": "verify_my_identity|why_verify_identity|unable_to_verify_identity",
}
BANK_PROBLEMS = {
    "lost card": "lost_or_stolen_card",
    "cash withdrawal": "declined_cash_withdrawal|pending_cash_withdrawal|wrong_amount_of_cash_received",
    "top up": "top_up_failed|pending_top_up|top_up_reverted",
    "refund request": "request_refund|Refund_not_showing_up",
    "closing an account": "terminate_account",
}
ARTICLES = {
    "sport": "Super_Bowl_50",
    "science": "Oxygen|Chloroplast|Immune_system|Geology",
    "history": "Genghis_Khan|Yuan_dynasty|Normans|French_and_Indian_War",
    "politics": "Scottish_Parliament|European_Union_law",
}


@dataclass(frozen=True)
class Task:
    template: str
    labels: list
    rows: pd.DataFrame  # `text` and `label`


def _by_topic(table, column, topics):
    parts = [table[table[column].str.fullmatch(names)].assign(label=topic) for topic, names in topics.items()]
    return pd.concat(parts)[["text", "label"]]


def _sentences(folder):
    articles = json.loads((folder / "xquad/xquad.en.json").read_text("utf-8"))["data"]
    found = [
        {"text": sentence, "title": article["title"]}
        for article in articles
        for paragraph in article["paragraphs"]
        for sentence in re.split(r"(?<=[a-z]\.) (?=[A-Z])", paragraph["context"])
        if len(sentence) > 60
    ]
    return pd.DataFrame(found)


def banking(folder):
    return pd.read_csv(Path(folder) / "banking77.csv")


def tasks(folder, rows_a_label):
    """Each has as many rows of every label, or all that there are."""
    folder = Path(folder)
    restaurants, phones = (
        pd.read_csv(folder / f"{name}-reviews.tsv", sep="\t", quoting=3) for name in ("restaurant", "phone")
    )
    messages = banking(folder)
    topics = _by_topic(messages, "category", BANK_TOPICS)
    moods = ["positive", "negative"]
    fees = messages.assign(label=messages.category.str.contains("fee_charged|_charge$"))
    with_other = topics.assign(label=topics.label.where(topics.label.isin(["card", "transfer"]), "other"))
    whole = {
        "restaurants": Task("Is this review positive or negative? {{text}}", moods, restaurants),
        "restaurants, no question": Task("{{text}}", moods, restaurants),
        "phones": Task("Review: {{text}}\nWhat is its sentiment?", moods, phones),
        "bank topics": Task("What is this message about? {{text}}", list(BANK_TOPICS), topics),
        "article topics": Task(
            "Classify the topic of this text: {{text}}",
            list(ARTICLES),
            _by_topic(_sentences(folder), "title", ARTICLES),
        ),
        "bank problems": Task(
            "Customer message: {{text}}", list(BANK_PROBLEMS), _by_topic(messages, "category", BANK_PROBLEMS)
        ),
        "restaurants, with neutral": Task(
            "What is the sentiment of this review? {{text}}", [*moods, "neutral"], restaurants
        ),
        "two topics or other": Task("What is this message about? {{text}}", ["card", "transfer", "other"], with_other),
        "about fees?": Task("Is this message about a fee? {{text}}", [True, False], fees),
        "liked it?": Task(
            "{{text}}\nDid the customer like the phone?", [True, False], phones.assign(label=phones.label == "positive")
        ),
    }
    return {name: Task(task.template, task.labels, _balanced(task.rows, rows_a_label)) for name, task in whole.items()}


def _balanced(table, rows_a_label):
    return table.sample(frac=1, random_state=0).groupby("label").head(rows_a_label).reset_index(drop=True)
