from ullage.inputs.planned import Planned, plan_declared, plan_file, plan_model

__all__ = ["Planned", "plan_declared", "plan_file", "plan_model"]
