"""What the test has the site do: python app.py install | upgrade | publish NAME."""

import sys

import django
from django.core.management import call_command
from django.core.management.commands import migrate


def install() -> None:
    """Make the database of the site's first release."""
    call_command("migrate", "sessions", verbosity=0)
    call_command("migrate", "wagtailcore", "0001_squashed_0016_change_page_url_path_to_text_field", verbosity=0)


class PacedMigrate(migrate.Command):  # type: ignore[misc]  # Django has no types
    """Names each migration, and waits for a line of input before it applies it."""

    def migration_progress_callback(self, action: str, migration: object = None, fake: bool = False) -> None:
        if action == "apply_start":
            print(migration, flush=True)
            input()


def upgrade() -> None:
    """Apply all the other migrations."""
    call_command(PacedMigrate(), verbosity=0, skip_checks=True)


def publish(name: str) -> None:
    """Have a new editor publish a page, and then find it by searching."""
    # Models can be imported only after django.setup.
    from django.contrib.auth.models import Group, User
    from wagtail.models import Page

    editor = User.objects.create_user(name, password=name)
    editor.groups.add(Group.objects.get(name="Editors"))
    page = Page.objects.get(slug="home").add_child(instance=Page(title=f"News from {name}", slug=name, owner=editor, live=False))
    page.save_revision(user=editor, log_action=True).publish()
    print(*(found.url_path for found in Page.objects.live().search(name)))


if __name__ == "__main__":
    django.setup()
    match sys.argv[1:]:
        case ["install"]:
            install()
        case ["upgrade"]:
            upgrade()
        case ["publish", name]:
            publish(name)
        case _:
            sys.exit(__doc__)
