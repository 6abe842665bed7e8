version: "3.1"
nlu:
- intent: travel
  examples: |
    - Ride [#42](BUS) from [Upper Quenby](from-stop) to [Café Orlo](TO.STOP).
    - The screen says null
    - Pay with [007](CODE) [B-52](CODE) by [noon]{"entity": "TIME", "value": "12:00"}, please 🚌
    - Is "[Tessel Park](TO.STOP)" open?
- synonym: Quenby
  examples: |
    - Upper Quenby
