"""What is predicted. A task's class owns all that differs between classes, labels and values."""

from stumpwise.core.tasks.base import Task
from stumpwise.core.tasks.classification import CLASSIFICATION
from stumpwise.core.tasks.multilabel import MULTILABEL
from stumpwise.core.tasks.regression import REGRESSION

__all__ = ["CLASSIFICATION", "MULTILABEL", "REGRESSION", "TASKS", "Task"]

TASKS: dict[str, Task] = {task.name: task for task in (CLASSIFICATION, MULTILABEL, REGRESSION)}
