"""The image's entry point: runs the Procfile's process of that name, or else the command as given.

docker-compose.yml shares one volume of secrets, made at the first start, so that no default secret is ever shipped.
"""

import os
import sys
from pathlib import Path

from teei.stack import environment, procfile
from teei.stack.files import kept_secret


def make_secrets(folder: Path) -> None:
    environment.secrets(folder)
    kept_secret(folder / "postgresql")
    (folder / "redis.conf").write_text(f"requirepass {kept_secret(folder / 'redis')}\nappendonly yes\n")
    for name in ("postgresql", "redis", "redis.conf"):
        (folder / name).chmod(0o644)  # The servers' images have accounts of their own.
    print(f"To see the passwords of user admin: docker compose exec web sh -c 'head {folder}/*_password'")


def compose_defaults(given: dict[str, str]) -> dict[str, str]:
    folder = Path(given["SECRETS_DIR"])
    return {
        **environment.secrets(folder),
        **(environment.demo(f"http://{given['STAND_INS_HOST']}") if environment.is_demo(given) else {}),
        "DATABASE_URL": f"postgresql://teei:{kept_secret(folder / 'postgresql')}@{given['DATABASE_HOST']}/postgres",
        "REDIS_URL": f"redis://:{kept_secret(folder / 'redis')}@{given['REDIS_HOST']}/0",
    }


def main(name: str = "web", *arguments: str) -> None:
    env = environment.given()
    if name == "secrets":
        make_secrets(Path(env["SECRETS_DIR"]))
    elif name in procfile.DEMO_ONLY and not environment.is_demo(env):
        print(f"{name} is for the demo only, and ENVIRONMENT is not demo: nothing to do.")
    else:
        command = procfile.command(name) if name in procfile.lines() else [name, *arguments]
        defaults = compose_defaults(env) if "SECRETS_DIR" in env else {}
        os.execvpe(command[0], command, defaults | env)


if __name__ == "__main__":
    main(*sys.argv[1:])
