"""Prompts with answers whose meanings are plain. They are model-written."""

PET, CAPITAL = "Which animal makes a good pet?", "Name one capital city in Africa."
FRIDGE = "Why can an elephant not be put in a fridge?"
CITIES = ["Nairobi", "Cairo", "Accra", "Dakar", "Tunis", "Kampala", "Lusaka", "Algiers"]
ANIMALS = ["dog", "cat", "rabbit", "hamster", "parrot", "goldfish", "turtle", "pony"]
DIFFERENT = {
    CAPITAL: [f"One capital city in Africa is {each}." for each in CITIES],
    PET: [f"A {each} makes a good pet." for each in ANIMALS],
}
REWORDED = {
    FRIDGE: [
        "An elephant is too big to fit in a fridge.",
        "A fridge is much too small to hold an elephant.",
        "Elephants cannot fit inside refrigerators because of their size.",
        "No fridge has room for an animal as large as an elephant.",
        "Elephants are far larger than fridges.",
        "Because an elephant is bigger than any fridge.",
        "The elephant is too large for the refrigerator.",
        "An elephant would never fit, as a fridge is too small.",
    ],
    CAPITAL: [
        "One capital city in Africa is Nairobi.",
        "Nairobi.",
        "I would say Nairobi.",
        "Nairobi is the capital of Kenya.",
        "That would be Nairobi.",
        "Nairobi, Kenya's capital, is one of them.",
        "An example is Nairobi.",
        "Nairobi is an African capital.",
    ],
    PET: [
        *("A dog.", "I would get a dog.", "Dogs make great pets.", "A dog is a good pet.", "My choice is a dog."),
        *("You should get a dog.", "I'd recommend a dog.", "The answer is a dog."),
    ],
}
OFF_TOPIC = [
    "Preheat the oven and butter a baking tin.",
    "The meeting has been moved to Thursday afternoon.",
    "Use a for loop to go over the list.",
    "The war ended after the treaty was signed.",
    "Drink plenty of water and get some rest.",
    "The square root of nine is three.",
    "I would learn the guitar first.",
    "Interest rates rose again last month.",
]


def as_rows(answers, temperature=1.0):
    return [
        {"prompt": prompt, "temperature": temperature, "text": text} for prompt, own in answers.items() for text in own
    ]


LONG_REWORDED = [
    "To sleep better, go to bed at the same time every night and avoid screens for an hour beforehand. "
    "Keep your bedroom dark, quiet and cool, and do not drink coffee in the afternoon, because caffeine "
    "stays in the body for many hours.",
    "Keep a regular bedtime and put your phone away an hour before you lie down. A cool, dark and silent "
    "room helps a great deal. You should also skip coffee after lunch, since the caffeine lingers for "
    "hours and keeps you awake.",
    "Better sleep comes from a fixed schedule, no screens in the last hour of the day, and a bedroom that"
    " is cool, dark and quiet. Avoid caffeine later in the day as well, as it takes your body a long time"
    " to clear it.",
    "Try going to sleep at a consistent hour, and stay off devices shortly before bed. Make the room "
    "dark, cool and peaceful. Finally, cut out afternoon coffee, because its caffeine remains in your "
    "system well into the night and disturbs your rest.",
]
