from uuid import uuid4

random_uuid = uuid4
