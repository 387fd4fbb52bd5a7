"""The texts that models are timed on."""

# What a search or support service sees: queries, sentences and a few short paragraphs.
TEXTS = [
    "The train to the coast was late again, but the view made up for the wait.",
    "how do I reset my password",
    "I ordered the blue kettle two weeks ago and received a toaster instead. Could you send the"
    " right item and tell me where to return this one?",
    "Great value for the price.",
    "Bees tell each other where to find flowers by dancing on the honeycomb.",
    "The plot wanders for an hour, and by the time it finds its way nobody cares.",
    "cheap flights from Lisbon to Oslo in March",
    "Our database ran out of disk space on Tuesday night. Writes failed for about forty minutes,"
    " until the engineer on call removed old backups. No customer data was lost, and we have"
    " added an alert that fires when a disk is 80% full.",
    "Is it safe to freeze cooked rice?",
    "She opened the bakery with a borrowed oven and now employs eleven people.",
    "The battery lasts two days, the screen is bright, and the camera is better than I expected"
    " from such a small phone.",
    "Please cancel my subscription at the end of this month.",
    "Heavy rain is expected in the north on Friday, with a risk of flooding near rivers.",
    "python sort dictionary by value",
    "A warm, funny and beautifully acted film about two brothers who inherit a failing farm.",
    "Whisk the eggs with the sugar until pale, fold in the flour, and bake for twenty-five"
    " minutes. Let the cake cool in the tin before you turn it out.",
    "The room smelled of smoke and the shower never got warm.",
    "What is the difference between a virus and a bacterium?",
    "The central bank left interest rates unchanged, saying that inflation had slowed but that"
    " wages were still rising quickly.",
    "Thanks, that fixed it!",
    "After the update the app closes whenever I try to attach a photo to a message.",
    "Glaciers form where more snow falls in winter than melts in summer. Over many years the"
    " lower layers are pressed into ice, which creeps downhill under its own weight and carves"
    " wide valleys out of the rock.",
    "best hiking boots for wide feet",
    "The home side scored twice in the last five minutes to reach the final.",
    "Tenants must give thirty days of written notice before moving out, unless the lease says"
    " otherwise.",
    "Can we move tomorrow's meeting to three o'clock?",
    "I wanted to like this book, but the characters all speak in the same flat voice.",
    "The museum is closed on Mondays.",
    "Patients who walked for half an hour a day slept better and reported less pain than those"
    " who did not, although the study was small and lasted only six weeks.",
    "My card was charged twice for the same order.",
    "Solar panels produce less power on very hot days than on cool, clear ones.",
    "The staff were friendly, the soup was excellent, and we will certainly come back.",
]
