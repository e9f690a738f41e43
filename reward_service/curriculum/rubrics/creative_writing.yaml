# Every word is computed once per verdict, so each description is as short as it can be.
name: creative_writing
steps_per_stage: 100
criteria:
  - name: prompt_alignment
    description: uses every element of the prompt, with purpose
  - name: plot_coherence
    description: has a coherent plot, with clear causes and transitions
  - name: character_depth
    description: has deep characters with believable motives
  - name: narrative_tension
    description: builds tension, with real stakes
  - name: show_dont_tell
    description: shows through action and detail instead of telling
  - name: emotional_resonance
    description: is moving without being sentimental
  - name: thematic_subtlety
    description: treats its theme subtly, without moralizing
  - name: pacing_structure
    description: is well paced and well structured
  - name: atmosphere
    description: creates atmosphere with sensory detail
  - name: dialogue_relationships
    description: has natural dialogue that reveals relationships
  - name: opening_ending
    description: has a gripping opening and an earned ending
  - name: narrative_voice
    description: has a distinct, consistent voice and style
  - name: originality
    description: is original and leaves some mystery unresolved
