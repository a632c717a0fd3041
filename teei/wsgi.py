import os

from django.core.wsgi import get_wsgi_application

from teei import extra
from teei.startup import require_database

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "teei.settings")

extra.require("whitenoise", "Serving the site's static files")
application = get_wsgi_application()
require_database()
