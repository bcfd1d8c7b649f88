"""`nori-bus doctor`."""

import json
import sys
from typing import Any

import click

from nori_bus.errors import printable
from nori_bus.process.flags import SECONDS, camera_option, client_options, json_option, policy_option

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@click.option("--robot", metavar="ROBOT", help="Check only this robot, which must be running.  [default: all]")
@camera_option
@click.option("--no-call", is_flag=True, help="Skip the trial call, which could delay a running robot.")
@client_options
@policy_option
@click.option("--timeout-s", type=SECONDS, default=60.0, help="How long the trial call may take.")
@json_option
def doctor(no_call: bool, as_json: bool, **given: Any) -> None:
    """Find out why a robot and a policy do not work together, and what to fix.

    Nothing moves. It exits with status 1 if a check fails; a warning does not count.
    """
    from nori_bus.tools.doctor import Doctor

    findings = []
    for finding in Doctor(may_call=not no_call, **given).findings():
        findings.append(finding)
        if not as_json:
            level = finding.level if finding.level == "ok" else finding.level.upper()
            click.secho(f"{level:6}", fg=_COLOURS[finding.level], nl=False)
            click.echo(f"{finding.check:9}{printable(finding.text)}")
            if finding.fix:
                click.echo(f"{'':15}fix: {printable(finding.fix)}")
    has_failed = any(finding.level == "fail" for finding in findings)
    if as_json:
        click.echo(json.dumps({"ok": not has_failed, "findings": [finding._asdict() for finding in findings]}))
    if has_failed:
        sys.exit(1)
