"""Races the engines on one request, repeated."""

import argparse
import statistics

from cases import Request
from report import Row, say
from runner import EngineError, Runner, in_turn
from to_onnx import model_for


def race_request(
    request: Request, runners: dict[str, Runner], args: argparse.Namespace
) -> dict[str, Row]:
    results: dict[str, Row] = {}
    for name, runner in runners.items():
        say(f"{request.workload} {request.label()}: setting up {name}")
        try:
            model = model_for(name, request.model, args.convert_limit)
            results[name] = {**runner.set_up(request, model, args.setup_limit), "rounds_ms": []}
        except EngineError as error:
            results[name] = {"error": str(error)}

    for number in range(args.rounds):
        for name in in_turn(list(runners), number):
            if "error" in results[name]:
                continue
            try:
                results[name]["rounds_ms"].append(
                    runners[name].time(args.seconds, args.setup_limit)
                )
            except EngineError as error:
                results[name] = {"error": str(error)}
    for name, result in results.items():
        if "error" not in result:
            result["p50_ms"] = statistics.median(result["rounds_ms"])
        say(f"  {name}: {result.get('error') or format(result['p50_ms'], '.4g') + ' ms'}")
    return results
