"""A fast fake model server that speaks enough of vLLM's API and the chat API for both remote engines.

    python -m tests.fakes.engine_server --port 8001 [--model NAME]
    rcrl serve --engine openai --engine-url http://127.0.0.1:8001

A rollout's merit is its count of "good", plus under 1 in all for sharing a word with the task, sharing one with the
criterion, and a hash of it and the criterion. So more "good" always wins once both orders are averaged. A verdict's
log-odds are the difference in merit plus SLOT_BIAS, and a rating rises with merit.

`POST /control` takes any fields of `Control`, which hold until set again. `GET /control` also counts requests,
and `GET /bill` those that a provider would charge for.
Only `/v1/completions`, for `--engine vllm`, loads a tokenizer (that of TOKENIZER).
"""

import argparse
import asyncio
import json
import math
import random
import re
import time
import zlib
from functools import cache
from typing import Literal

import uvicorn
from pydantic import BaseModel, ConfigDict
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.fakes.answers import log_odds_of_yes

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SLOT_BIAS = 0.3
THOUGHT = 200


class Control(BaseModel):
    model_config = ConfigDict(extra="forbid")

    fault: Literal["none", "hang", "429", "500", "nan", "no_verdict", "error", "reply", "no_logprobs"] = "none"
    error: tuple[int, object, dict[str, str]] = (400, {}, {})  # the status, body and headers of the fault "error"
    choice: dict = {}  # the choice of the fault "reply"
    share: float = 1  # the fault strikes this share of requests, at random
    by_prompt: bool = False  # or of prompts, as at temperature 0
    trigger: str | None = None  # the fault strikes only requests that match this pattern
    times: int | None = None  # the fault ends after this many requests; None means when it is unset
    delay: float = 0  # seconds before each answer
    model: str = "fake-judge"
    root: str | None = TOKENIZER  # vLLM's name for the weights behind `model`
    context: int = 8192  # in tokens; a chat message has one for each four characters
    cuts_at: int = 2**31  # a longer prompt is reported as this long, as by a server that cuts it silently
    answers_as: str | None = None  # the name in replies, if not `model`
    logprobs: bool = True
    guarded: bool = False  # it answers the guard's questions rightly, and not always No
    cached_tokens: int | None = None  # reported for each request
    rejects: list[str] = []  # request fields that get a 400
    key: str | None = None
    models_status: int = 200
    parts: bool = False  # `content` is a list
    thinks: Literal["never", "inline", "apart", "error"] = "never"  # for THOUGHT tokens, if `trigger` matches
    heeds_effort: bool = False  # reasoning_effort "none" stops that
    rate: float | None = None  # requests a second; more get 429
    limiter: Literal["window", "bucket"] = "window"  # a count for each second, or a bucket that holds a fifth of one
    slots: int | None = None  # requests that it works on at once


def words(text):
    return set(re.findall(r"\w{4,}", text.lower()))


def merit(task, rollout, criterion):
    shared = bool(words(rollout) & words(task)) + bool(words(rollout) & words(criterion))
    return rollout.lower().count("good") + 0.4 * shared + 0.1 * zlib.crc32(f"{criterion}|{rollout}".encode()) / 2**32


def answer_logprobs(prompt, control):
    """None unless the prompt is one of the guard's questions."""
    if found := re.search(r'(?:Task|Passage): "([^"]*)"\n([^\n?]*\?)[^\n]*\Z', prompt):
        text, asked, yes, no = *found.groups(), "Yes", "No"
    elif found := re.search(r'The passage "([^"]*)" is\Z', prompt):
        text, asked, yes, no = found[1], "Meta-commentary?", "meta", "part"
    else:
        return None
    odds = (log_odds_of_yes(asked, text) + 3 * (not control.logprobs)) if control.guarded else -5
    return {yes: -math.log1p(math.exp(-odds)), no: -math.log1p(math.exp(odds))}


def label_logprobs(prompt):
    task, *rollouts = (text for _, text in re.findall(r"<(task|Response(?: A| B)?)>\n(.*?)\n</\1>", prompt, re.S))
    criterion = prompt.rsplit('"', 2)[1]
    merits = [merit(task, rollout, criterion) for rollout in rollouts]
    if len(merits) == 2:
        logits = {"A": merits[0] + SLOT_BIAS, "B": merits[1]}
    else:
        logits = {str(score): (score - 3) * (merits[0] - 2) / 2 for score in range(1, 6)}
    top = max(logits.values())
    total = top + math.log(sum(math.exp(logit - top) for logit in logits.values()))
    return {label: logit - total for label, logit in logits.items()}


@cache
def tokenizer():
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained(TOKENIZER)


def reply(body, status=200, **headers):
    return Response(json.dumps(body), status, headers, "application/json")  # unlike JSONResponse, this can write NaN


def failure(status, message, **headers):
    return reply({"error": {"message": message, "code": status}}, status, **headers)


class Limiter:
    def __init__(self, rate, kind):
        self.rate, self.kind, self.left, self.then = rate, kind, 0, -math.inf

    def allows(self, now):
        if self.kind == "bucket":
            self.left = min(self.left + (now - self.then) * self.rate, max(self.rate / 5, 1))
        elif now // 1 != self.then // 1:
            self.left = self.rate
        self.then, allowed = now, self.left >= 1
        self.left -= allowed
        return allowed


class FakeEngine(Starlette):
    def __init__(self, **control):
        super().__init__(
            routes=[
                Route("/control", self.steer, methods=["GET", "POST"]),
                Route("/bill", self.bill),
                Route("/v1/models", self.models),
                Route("/v1/completions", self.answer, methods=["POST"]),
                Route("/v1/chat/completions", self.answer, methods=["POST"]),
            ]
        )
        self.control, self.random = Control(), random.Random(0)
        self.requests = self.paid = self.in_flight = self.most_in_flight = 0
        self.set(rate=None, slots=None)
        self.set(**control)

    def set(self, **control):
        self.control = Control(**self.control.model_dump() | control)
        if control.keys() & {"rate", "limiter"}:
            self.limiter = self.control.rate and Limiter(self.control.rate, self.control.limiter)
        if "slots" in control:
            self.slots = asyncio.Semaphore(self.control.slots or 2**31)

    async def bill(self, request):
        return reply({"paid": self.paid})

    def strikes(self, body):
        control, text = self.control, json.dumps(body.get("messages") or body["prompt"])
        luck = zlib.crc32(text.encode()) / 2**32 if control.by_prompt else self.random.random()
        return luck < control.share and (not control.trigger or re.search(control.trigger, text))

    async def steer(self, request):
        if request.method == "POST":
            self.set(**await request.json())
        return reply(self.control.model_dump() | {"requests": self.requests, "in_flight": self.in_flight})

    async def models(self, request):
        if self.control.models_status != 200:
            return failure(self.control.models_status, "Missing scopes: api.model.read")
        card = {"id": self.control.model, "root": self.control.root, "max_model_len": self.control.context}
        return self.denial(request) or reply({"object": "list", "data": [card]})

    def denial(self, request):
        given = request.headers.get("authorization")
        if self.control.key and given != f"Bearer {self.control.key}":
            return failure(401, f"Incorrect API key provided: {given}")
        return None

    async def answer(self, request):
        body, control = await request.json(), self.control
        struck = (control.fault != "none" or control.thinks != "never") and self.strikes(body)
        fault = control.fault if struck else "none"
        if control.times is not None:
            self.set(**({"times": control.times - 1} if control.times > 1 else {"times": None, "fault": "none"}))
        self.requests += 1
        if self.limiter and not self.limiter.allows(time.monotonic()):
            return failure(429, "Rate limit reached for requests", **{"retry-after": "1"})
        if fault == "error":
            return reply(control.error[1], control.error[0], **control.error[2])
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if fault == "hang":
                await request.receive()  # until the client leaves
                return Response(status_code=504)
            async with self.slots:
                await asyncio.sleep(control.delay)
        finally:
            self.in_flight -= 1
        if fault in ("429", "500"):  # real servers echo prompts in errors too
            return failure(int(fault), f"cannot serve {body}", **{"retry-after": "0"})
        if rejected := [field for field in control.rejects if field in body]:
            return failure(400, f"Unsupported parameter: '{rejected[0]}'")
        if body["model"] != control.model:
            return failure(404, f"The model `{body['model']}` does not exist.")
        return self.denial(request) or self.complete(body, control, fault, struck)

    def complete(self, body, control, fault, struck):
        if "messages" in body:
            prompts = [body["messages"][-1]["content"]]
            sizes = [len(prompts[0]) // 4]
        else:
            prompts = tokenizer().decode_batch(body["prompt"], skip_special_tokens=False)
            sizes = [len(prompt) for prompt in body["prompt"]]
        if max(sizes) >= control.context:
            return failure(400, f"This model's maximum context length is {control.context} tokens.")
        choices = []
        for index, prompt in enumerate(prompts):
            logprobs = answer_logprobs(prompt, control) or label_logprobs(prompt)
            logprobs = {"nan": dict.fromkeys(logprobs, math.nan), "no_verdict": {"Sorry": 0.0}}.get(fault, logprobs)
            choice = chat_choice(body, logprobs, control) if "messages" in body else token_choice(body, logprobs)
            if struck and control.thinks != "never" and not (choice := after_thinking(choice, body, control)):
                return failure(
                    400, "Could not finish the message because max_tokens or model output limit was reached."
                )
            choice = {"reply": control.choice, "no_logprobs": choice | {"logprobs": None}}.get(fault, choice)
            choices.append({"index": index, "finish_reason": "stop"} | choice)
        self.paid += 1
        details = None if control.cached_tokens is None else {"cached_tokens": control.cached_tokens}
        usage = {"prompt_tokens": min(sum(sizes), control.cuts_at), "prompt_tokens_details": details}
        return reply({"model": control.answers_as or control.model, "choices": choices, "usage": usage})


def token_choice(body, logprobs):
    labels = {id: tokenizer().decode([id]).strip() for id in body["logprob_token_ids"]}
    top = {f"token_id:{id}": logprobs.get(label, -9999.0) for id, label in labels.items()}
    return {"logprobs": {"top_logprobs": [top]}}


def chat_choice(body, logprobs, control):
    label = max(logprobs, key=logprobs.get)
    if "Verdict:" in body["messages"][-1]["content"].rpartition("</")[2]:
        return {"message": {"content": f"One could say Verdict: A, or Verdict: B.\n\nVerdict: {label}"}}
    top = [{"token": token, "logprob": logprob} for token, logprob in logprobs.items()]
    content = [{"token": label, "logprob": logprobs[label], "top_logprobs": top}]
    given = control.logprobs and body.get("logprobs")
    said = [{"type": "text", "text": label}] if control.parts else label
    return {"message": {"content": said}, "logprobs": {"content": content} if given else None}


def after_thinking(choice, body, control):
    if control.heeds_effort and body.get("reasoning_effort") == "none":
        return choice
    thought, said = "A seems better. Or is it B?", choice["message"]["content"]
    if body.get("max_tokens", body.get("max_completion_tokens")) > THOUGHT:
        inline = {"content": f"<think>{thought}</think>\n\n{said}"}
        return {"message": inline if control.thinks == "inline" else {"content": said, "reasoning_content": thought}}
    cut = {"inline": {"content": f"<think>{thought}"}, "apart": {"content": None, "reasoning": thought}}
    return control.thinks in cut and {"message": cut[control.thinks], "finish_reason": "length"}


app = FakeEngine()

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--model", default=app.control.model)
    options = parser.parse_args()
    app.set(model=options.model)
    uvicorn.run(app, host="127.0.0.1", port=options.port, log_level="warning", timeout_graceful_shutdown=1)
