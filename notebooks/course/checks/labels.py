"""Lesson 7."""

from numbers import Real

from .feedback import NotYetError, UnansweredError, as_number, call, exercise, near, require, rule_out


def _shares(truth, answers, label):
    """The precision and the recall of a label, and the accuracy."""
    right = [answer for true, answer in zip(truth, answers, strict=True) if true == answer]
    return right.count(label) / answers.count(label), right.count(label) / truth.count(label), len(right) / len(truth)


@exercise
def recall(answer):
    share = as_number(answer)
    found, missed, false_alarms, rest = 12, 8, 3, 77
    require(0 <= share <= 1, "Give a share between 0 and 1, such as 0.25 for 25%.")
    slips = {
        (found + rest) / 100: "That is the accuracy, over all 100 reviews. Look only at those that are truly negative.",
        found / (found + false_alarms): "You divided by a column: all that the model called negative. Use a row.",
        missed / (found + missed): "That is the share of the negative reviews that it missed. How many did it find?",
        found / 100: "You divided by all 100 reviews. How many of them are truly negative?",
    }
    rule_out(share, slips)
    require(near(share, found / (found + missed), 1e-6), "Add up the truly negative row. What share of it was found?")
    return "This model is 89% accurate, and still misses four complaints in ten."


@exercise
def precision(function):
    cases = [
        (["yes", "yes", "yes", "no", "no"], ["yes", "no", "no", "yes", "no"], "yes"),
        (["cat", "dog", "dog", "dog", "cat"], ["dog", "dog", "dog", "dog", "cat"], "dog"),
    ]
    for truth, answers, label in cases:
        result = call(function, truth, answers, label, returns=Real)
        expected, recalled, accuracy = _shares(truth, answers, label)
        case = f"For the truth {truth}, the answers {answers} and {label!r}, you returned {result:.2f}."
        require(not near(result, recalled), f"{case} That is the recall. Start from the rows with that answer.")
        require(not near(result, accuracy), f"{case} That is the accuracy. Use only the rows with that answer.")
        require(near(result, expected), f"{case} Of the rows with that answer, what share is right?")
    return "Precision says how far to trust a label when you see it, and recall says how many you never see."


@exercise
def accuracy_when_sure(function):
    right, confidence = [True, False, True, True, False, False], [0.95, 0.9, 0.8, 0.7, 0.6, 0.55]
    for threshold in (0.65, 0.8, 0.5):
        result = call(function, right, confidence, threshold, returns=Real)
        kept = [is_right for is_right, sure in zip(right, confidence, strict=True) if sure >= threshold]
        case = f"With the confidences {confidence} and a threshold of {threshold}, you returned {result:.2f}."
        require(
            near(result, sum(kept) / len(kept)),
            f"{case} {len(kept)} rows reach the threshold or equal it. Divide the right ones among them by that.",
        )
    return "Try it on the real answers in the next cell."


def try_thresholds(function, right, confidence):
    """Print what the student's `accuracy_when_sure` makes of real answers."""
    for threshold in (0.5, 0.6, 0.7, 0.8):
        kept = sum(confidence >= threshold)
        if not kept:
            return
        try:
            accuracy = call(function, list(right), list(confidence), threshold, returns=Real)
        except (UnansweredError, NotYetError):
            print("This needs your function from exercise 3. Come back when its check says that it is right.")
            return
        print(f"Confidence of at least {threshold}: {kept} of {len(right)} rows kept, {accuracy:.0%} of them right")
