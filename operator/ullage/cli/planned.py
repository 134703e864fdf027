from ullage.inputs.planned import Planned, plan_either, plan_file, plan_model

__all__ = ["Planned", "plan_either", "plan_file", "plan_model"]
