# A strategy of your own. Try: splat train --config configs/plugins/patient_growth.yaml --out runs/patient-growth
capture: ../../data/sample
strategy: patient_growth.py:PatientGrowth
strategy_options:
  memory: 0.7
