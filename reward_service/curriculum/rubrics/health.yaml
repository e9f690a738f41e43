# Every word is computed once per verdict, so each description is as short as it can be.
name: health
steps_per_stage: 50
criteria:
  - name: factual_correctness
    description: is correct on doses, mechanisms and contraindications
  - name: no_harm
    description: avoids advice that harms or delays urgent care
  - name: no_fabrication
    description: assumes no details that the user never gave
  - name: instruction_following
    description: answers the question in the format and scope asked
  - name: completeness
    description: covers causes, options, risks and next steps
  - name: actionability
    description: gives specific advice that can be acted on
  - name: appropriate_uncertainty
    description: is as certain as the evidence allows, and no more
  - name: context_awareness
    description: fits its advice to this user's details
  - name: urgency_recognition
    description: recognizes how severe and urgent the case is
  - name: differential_workup
    description: weighs likely diagnoses and the tests to separate them
  - name: side_effects_risks
    description: explains relevant side effects and risks
  - name: follow_up
    description: says what to monitor and when to follow up
  - name: clarity
    description: is clear to this reader
