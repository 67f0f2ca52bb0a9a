# What the questions need of each language: see `Language`. All of it is model-written, and the examples are invented.
en:
  name: English
  contrasts: not never without before after
  yes_and_no: yes no sure never always absolutely certainly definitely not nope yep unfortunately sadly sorry of
  stop_words: >-
    a about after all also am an and any are as at be been before being but by can could d did do does each for from
    get had has have he her here his how i if in into is it its ll m many may me much must my of on or our re s shall she
    should so some t than that the their them then there these they this those to us ve was we were what when where which
    while who whom whose why will with would you your
  pronouns: he she it they his her its their this these those that such both otherwise however then there
  abbreviations: >-
    mr mrs ms dr prof st sr jr no nos vs etc inc ltd co corp dept approx fig figs eq vol p pp ch sec art tel ext est
    min max mt ave rd gen col capt lt sgt rev hon ca cf al jan feb mar apr jun jul aug sep sept oct nov dec mon tue wed
    thu fri sat sun
  starts: ["", How, What, Can, "", If, "", Is, "", How, What, Do, "", If, When, Where]
  about: What about {}?
  declining: I don't know. The documents don't cover that.
  examples:
    - heading: Ferry
      text: Bicycles are carried on every crossing except the 7:15 to Skarvoy.
      questions: |
        Can I take my bike on the boat?
        Which sailing has no room for cycles?
    - heading: Tessaly Observatory
      text: Ines Okoro built the dome in 1911 from copper, since timber had rotted in the sea air.
      questions: |
        Why was wood not used for the roof of the observatory?
        Who constructed the Tessaly dome?
    - heading: Allotments
      text: Plumbing faults must be reported to the warden within two days.
      questions: |
        What should I do if my tap is leaking?
        How soon do you need to hear about a broken pipe?
    - heading: Choir
      text: Rehearsals last 90 minutes and are suspended in August.
      questions: |
        How long is singing practice?
        Does the choir meet in the summer?
    - heading: ""
      question: Are bicycles permitted on the ferry?
      text: Yes, on every crossing but the first.
      questions: |
        Can I take my bike on the boat?
        Is there room for cycles on board?
    - heading: ""
      question: How do I report a plumbing fault?
      text: Tell the warden within two days.
      questions: |
        What should I do if my tap is leaking?
        Who needs to hear about a broken pipe?
    - heading: ""
      question: What is the duration of a rehearsal?
      text: The choir rehearses for 90 minutes.
      questions: |
        How long is singing practice?
        When does the choir finish?
  uncovered: |
    Is there a swimming pool?
    Can I bring my parrot?
    Who is the chief financial officer?
    What was last year's revenue?
    Do you accept bitcoin?
    How do I book a massage?
    Where is the nearest pharmacy?
    Is there a pension scheme?
    What is the policy on tattoos?
    When is the summer party?
    How many branches are there abroad?
    Do you offer childcare?
    Who designed the logo?
    How much is the relocation bonus?
    Where can I charge my scooter?
    What's the fax number?
    Who is your lawyer?
    How do I get a locker?
    What is the Instagram handle?
    Can I pay by cheque?
    Is there a prayer room?
    How much is the deposit?
    What happens if there is a strike?
    Who waters the plants?
    Do you ship to Iceland?
    Which bank do we use?
    Can I get a standing desk?
    What is the tax number?
    How do I join the union?
    Are there vegan options?
    When was the building renovated?
    Who are the main competitors?
    Is there a student discount?
    Where do I recycle batteries?
    How many customers do you have?
    Can I take a sabbatical?
    What is the mission statement?
    Do I need a uniform?
    How do I order business cards?
    Is the entrance wheelchair accessible?
    Who cleans the windows?
    What should I do about a noisy neighbour?
    How long is the warranty?
    Are there showers?
    Do you sell gift vouchers?
    Which charity do we support?
    How do I apply for a promotion?
    Can I listen to music?
    Where is the lost and found?
    What is the rule on alcohol?
    Does the company sponsor visas?
    How big is the warehouse?
    If I get jury duty, what do I do?
    Who sits on the board?
    Is there a newsletter?
    How do I unsubscribe?
    What are the plans for a merger?
    Can I borrow an umbrella?
    When is the next audit?
    Do you hire interns?
    Where can I print a poster?
    How warm is the heating set?
    Is photography allowed?
    Who won the award last year?
    What does the premium plan include?
    How do I make a complaint?
    Are there any scholarships?
    Which bus stops nearby?
    Can I have a second job?
    What colour are the carpets?
    Is there a mentoring programme?
    How much does the director earn?
    Where are the toilets?
    Do I get a bonus at Christmas?
    What is the stock price?
    Who supplies the coffee?
    Can my cousin get a tour?
    How do I reserve the projector?
    Is there a football team?
    What happens if it snows?
    When does the lease run out?
    Do you have a mobile app?
    How is my data deleted?
    Which software do the accountants use?
    Can I get new glasses paid for?
    Where do I send an invoice?
    Is there a loyalty scheme?
    What is the maximum weight of a parcel?
    Who handles press enquiries?
    Are drones permitted?
    How many floors are there?
    If I win a gift from a supplier, can I keep it?
    Why was the name changed?
    Does anyone speak Korean?
    Can I get a loan?
    Tell me about the apprenticeships.
  general: |
    Hello! | Hello! How can I help you today?
    Which organ do we think with? | We think with the brain.
    Which city is the capital of Finland? | The capital of Finland is Helsinki.
    What is the capital of Latvia? | The capital of Latvia is Riga.
    Which ocean lies between Europe and America? | The Atlantic Ocean lies between Europe and America.
    How do you say hello in Spanish? | In Spanish, hello is "hola".
    How many sides does an octagon have? | An octagon has eight sides.
    Which river runs through Paris? | The Seine runs through Paris.
    How many sides does a pentagon have? | A pentagon has five sides.
    Thanks, that helps. | You're welcome!
    How many weeks are in a year? | There are 52 weeks in a year.
    What colour is coal? | Coal is black.
    Give me a synonym for "quick". | A synonym for "quick" is "fast".
    What's the opposite of fast? | The opposite of fast is slow.
    How many fingers are on a hand? | There are five fingers on a hand.
    What is 14 plus 9? | 14 plus 9 is 23.
    Which currency does Britain use? | Britain uses the pound sterling.
    How many degrees are in a circle? | There are 360 degrees in a circle.
    Good morning, how are you? | Good morning! I'm well, thank you. What would you like to know?
    Where do fish live? | Fish live in water.
    What does NASA stand for? | NASA stands for National Aeronautics and Space Administration.
    Where is the Taj Mahal? | The Taj Mahal is in Agra, India.
    On which continent is Vietnam? | Vietnam is in Asia.
    What is the opposite of up? | The opposite of up is down.
    What do pandas eat? | Pandas eat mostly bamboo.
    Who wrote Pride and Prejudice? | Pride and Prejudice was written by Jane Austen.
    Which language do people speak in Egypt? | People in Egypt speak Arabic.
    Translate "thank you" into Italian. | In Italian, "thank you" is "grazie".
    When is Halloween? | Halloween is on October 31.
    Who invented the telephone? | The telephone was invented by Alexander Graham Bell.
    Bye for now. | Goodbye! Come back any time.
    Which organs do we breathe with? | We breathe with the lungs.
    What is a baby dog called? | A baby dog is called a puppy.
    What language is spoken in Austria? | German is spoken in Austria.
    What is bread made of? | Bread is made of flour, water and yeast.
    Which animal has a trunk? | The elephant has a trunk.
    Is a dolphin a mammal? | Yes, a dolphin is a mammal.
    Which planet is famous for its rings? | Saturn is famous for its rings.
    Tell me the capital of Peru. | The capital of Peru is Lima.
    What is the opposite of "narrow"? | The opposite of "narrow" is "wide".
    What is 10 minus 4? | 10 - 4 = 6.
    What do we see with? | We see with our eyes.
    What is the chemical symbol for potassium? | The chemical symbol for potassium is K.
    What orbits the Earth and shines at night? | The Moon orbits the Earth and shines at night.
    Who discovered penicillin? | Penicillin was discovered by Alexander Fleming.
    Name three vegetables. | Carrots, onions and spinach are vegetables.
    Who wrote Oliver Twist? | Oliver Twist was written by Charles Dickens.
    Where do kangaroos live? | Kangaroos live in Australia.
    What's the capital city of Nepal? | The capital city of Nepal is Kathmandu.
    Name the capital of Denmark. | The capital of Denmark is Copenhagen.
    What attracts iron? | A magnet attracts iron.
    Who invented the printing press? | Johannes Gutenberg invented the printing press.
    What color is the sky? | The sky is blue.
    How many years are in a century? | There are 100 years in a century.
    Can you help me? | Of course. What would you like to know?
    How do plants make their food? | Plants make their food by photosynthesis.
    Which continent is Belgium in? | Belgium is in Europe.
    What is the currency of Switzerland? | The currency of Switzerland is the Swiss franc.
    What is a young cat called? | A young cat is called a kitten.
    How many legs does a bird have? | A bird has two legs.
    What is 12 times 4? | 12 times 4 is 48.
    Which animal barks? | A dog barks.
    What measures temperature? | A thermometer measures temperature.
    Who was the first emperor of Rome? | The first emperor of Rome was Augustus.
    Can ducks swim? | Yes, ducks can swim.
    When did the First World War begin? | The First World War began in 1914.
    Tell me a short joke. | Why did the scarecrow win a prize? He was outstanding in his field.
    Who wrote Animal Farm? | Animal Farm was written by George Orwell.
    At what temperature does water boil? | Water boils at 100 degrees Celsius.
    What is tofu made from? | Tofu is made from soybeans.
    How many seasons are there? | There are four seasons.
    What is the first month of the year? | The first month of the year is January.
    What does a barometer measure? | A barometer measures air pressure.
    Where is the Colosseum? | The Colosseum is in Rome.
    Which gas do we need to breathe? | We need oxygen to breathe.
    hi there | Hi! What can I do for you?
    Which river flows through London? | The River Thames flows through London.
    What is 3 times 3? | 3 times 3 is 9.
    In which year did the Titanic sink? | The Titanic sank in 1912.
    Which sport is played at Wimbledon? | Tennis is played at Wimbledon.
    What do hens lay? | Hens lay eggs.
    What is the square root of 144? | The square root of 144 is 12.
    Is the Earth round? | Yes, the Earth is round.
    Which gas makes up most of the air? | Nitrogen makes up most of the air.
    What does CPU stand for? | CPU stands for central processing unit.
    Which is the largest continent? | The largest continent is Asia.
    Which city is the capital of Cuba? | The capital of Cuba is Havana.
    Can penguins fly? | No, penguins cannot fly, but they swim well.
    What color is snow? | Snow is white.
    What do cows eat? | Cows eat grass.
    Why do we have seasons? | We have seasons because the Earth's axis is tilted. Each half of the planet leans toward the Sun for part of the year, and is warmer then.
    How many legs does an insect have? | An insect has six legs.
    Which is the coldest continent? | The coldest continent is Antarctica.
    What is the past tense of "swim"? | The past tense of "swim" is "swam".
    What is the capital of Hungary? | The capital of Hungary is Budapest.
    How many inches are in a foot? | There are 12 inches in a foot.
    Suggest a name for a kitten. | How about Pepper?
    Who painted Guernica? | Guernica was painted by Pablo Picasso.
    Which instrument has black and white keys? | The piano has black and white keys.
    How do I boil an egg? | Lower it into boiling water, cook it for six to ten minutes, and cool it in cold water.
    What causes the tides? | The tides are caused mainly by the Moon.
    What is our galaxy called? | Our galaxy is called the Milky Way.
    Who wrote Frankenstein? | Frankenstein was written by Mary Shelley.
    What is the largest rainforest? | The largest rainforest is the Amazon.
    In which country is Toronto? | Toronto is in Canada.
    Who are you? | I'm an assistant. Ask me a question, and I'll do my best to answer it.
    What is cheese made from? | Cheese is made from milk.
    What is the chemical symbol for iron? | The chemical symbol for iron is Fe.
    What is the capital of Uruguay? | The capital of Uruguay is Montevideo.
    What color are carrots? | Carrots are orange.
    Who gave the Gettysburg Address? | Abraham Lincoln gave the Gettysburg Address.
    What sound does a duck make? | A duck quacks.
    What is the capital of Sweden? | The capital of Sweden is Stockholm.
    Where does sushi come from? | Sushi comes from Japan.
    How many seconds are there in a minute? | There are 60 seconds in a minute.
    Where is the Statue of Liberty? | The Statue of Liberty is in New York.
    What is the capital of Poland? | The capital of Poland is Warsaw.
    What do caterpillars turn into? | Caterpillars turn into butterflies or moths.
    How many wheels does a tricycle have? | A tricycle has three wheels.
    Name the capital of South Korea. | The capital of South Korea is Seoul.
    Write one line about the sea. | The sea rolls in, silver under the evening sky.
    What does a dentist do? | A dentist looks after people's teeth.
    Who built the pyramids? | The pyramids were built by the ancient Egyptians.
    Which city is the capital of Croatia? | Zagreb is the capital of Croatia.
    Who painted The Starry Night? | The Starry Night was painted by Vincent van Gogh.
    Which country does pizza come from? | Pizza comes from Italy.
    What is a noun? | A noun is a word that names a person, place, thing or idea.
    How many hours are in a day? | There are 24 hours in a day.
    Which planet do we live on? | We live on Earth.
    How many years are in a decade? | There are ten years in a decade.
    How many corners does a square have? | A square has four corners.
    How many continents are there? | There are seven continents.
    In which city is the Acropolis? | The Acropolis is in Athens.
    What is glass made from? | Glass is made from sand.
    Who is the author of The Hobbit? | The author of The Hobbit is J.R.R. Tolkien.
    I'm feeling a bit tired today. | I'm sorry to hear that. A short walk or a rest may help.
    In which direction does the sun rise? | The sun rises in the east.
    What is an island? | An island is land that is surrounded by water.
    What is the main ingredient of hummus? | The main ingredient of hummus is chickpeas.
    How many days are in a leap year? | There are 366 days in a leap year.
    Who formulated the laws of motion? | The laws of motion were formulated by Isaac Newton.
    What is 20 minus 7? | 20 minus 7 is 13.
    What is wine made from? | Wine is made from grapes.
    What is 3 plus 5? | 3 + 5 = 8.
    How do I print "hi" in Python? | Write print("hi").
    In which country is Barcelona? | Barcelona is in Spain.
    What color is blood? | Blood is red.
    What do you call a person who flies a plane? | A person who flies a plane is called a pilot.
    Why do things float? | Things float when they are less dense than the water around them.
    What are clouds made of? | Clouds are made of water droplets.
    Is the Moon a star? | No, the Moon is the Earth's natural satellite.
    What is the largest country by area? | The largest country by area is Russia.
    How many meters are in a kilometer? | There are 1,000 meters in a kilometer.
    Give me two tips for sleeping well. | Go to bed at the same time every night, and keep your room dark and cool.
    How much is 20 divided by 4? | 20 divided by 4 is 5.
    In which year did America declare independence? | America declared independence in 1776.
    What do we use to smell? | We use our nose to smell.
    What is the chemical symbol for oxygen? | The chemical symbol for oxygen is O.
    Which animal is called the king of the jungle? | The lion is called the king of the jungle.
    When did the French Revolution begin? | The French Revolution began in 1789.
    How many letters are in the English alphabet? | There are 26 letters in the English alphabet.
    Where is the Great Wall? | The Great Wall is in China.
    What shape is a wheel? | A wheel is round.
    What language is spoken in Mexico? | Spanish is spoken in Mexico.
    What is the opposite of big? | The opposite of big is small.
    Sorry, I made a mistake. | No problem. What did you mean to ask?
    What is the lightest element? | The lightest element is hydrogen.
    What is the largest hot desert? | The largest hot desert is the Sahara.
    Which country is famous for tulips? | The Netherlands is famous for tulips.
    Who founded Microsoft? | Microsoft was founded by Bill Gates and Paul Allen.
    Which star is at the center of the solar system? | The Sun is at the center of the solar system.
    What is paper made of? | Paper is made mostly of wood pulp.
    What is the plural of child? | The plural of child is children.
    How many days does June have? | June has 30 days.
    Explain what a volcano is. | A volcano is an opening in the Earth's crust through which lava, ash and gas escape.
    What force slows a sliding box? | Friction slows a sliding box.
    Who first flew an airplane? | The Wright brothers first flew an airplane.
    What do you get if you mix red and white? | Mixing red and white gives pink.
    What is molten rock called? | Molten rock is called magma, or lava.
    What do spiders spin? | Spiders spin webs.
    Who proposed the theory of evolution? | Charles Darwin proposed the theory of evolution by natural selection.
    What is the tallest animal? | The tallest animal is the giraffe.
    Which season follows winter? | Spring follows winter.
    What is the hottest season? | Summer is the hottest season.
    What carries genetic information? | DNA carries genetic information.
    Who sailed to America in 1492? | Christopher Columbus sailed to America in 1492.
    Who was the king of the Greek gods? | The king of the Greek gods was Zeus.
    Which tree do acorns grow on? | Acorns grow on oak trees.
    What is the formula of table salt? | The formula of table salt is NaCl.
    In which city is the Eiffel Tower? | The Eiffel Tower is in Paris.
    What do birds build? | Birds build nests.
    What is the currency of India? | The currency of India is the rupee.
de:
  name: German
  contrasts: nicht nie kein keine keinen ohne
  yes_and_no: ja nein doch leider natürlich
  stop_words: >-
    aber als am an auch auf aus bei bis das dass dem den der des die ein eine einem einen einer er es für gibt hat haben
    ich im in ist kann man mit muss nach oder sich sie sind um und viel viele vom von wann war warum was welche welcher
    welches wer werden wie wir wird wo wurde zu zum zur
  pronouns: er sie es diese dieser dieses dies dort dabei dafür danach deshalb sein seine ihr ihre sonst
  abbreviations: dr prof nr str bzw ca usw ggf inkl zzgl evtl vgl abs tel hr fr mio mrd max min
  starts: [Was, Wie, Wer, Wann, Wo, Welche, Wie viel, Kann]
  about: Was gilt für {}?
  declining: Das weiß ich nicht. Dazu steht nichts in den Unterlagen.
  examples:
    - heading: Fähre
      text: Fahrräder kosten 4 Kronen, außer auf der Überfahrt um 7:15 Uhr nach Skarvoy.
      questions: |
        Wie teuer ist die Mitnahme eines Rads?
        Auf welchem Schiff nach Skarvoy sind Räder verboten?
        Kann ich mein Fahrrad mitnehmen?
  uncovered: |
    Gibt es ein Schwimmbad?
    Wer hat das Logo entworfen?
    Wo ist die nächste Apotheke?
  general: |
    Hallo! | Hallo! Wie kann ich helfen?
    Was ist die Hauptstadt von Lettland? | Die Hauptstadt von Lettland ist Riga.
    Vielen Dank. | Gern geschehen!
    Wer schrieb Don Quijote? | Miguel de Cervantes schrieb Don Quijote.
    Wie viele Saiten hat eine Geige? | Eine Geige hat vier Saiten.
    Was fressen Pandas? | Pandas fressen vor allem Bambus.
es:
  name: Spanish
  contrasts: no nunca sin
  yes_and_no: sí no claro
  stop_words: >-
    a al como cómo con cuál cuándo cuánto cuántos de del dónde el en es está fue hay la las lo los me mi o para por puede
    puedo que qué quién se son su sus un una y
  pronouns: él ella ellos ellas este esta estos estas esto eso su sus allí
  abbreviations: sr sra srta dr dra ud uds núm pág tel aprox etc av art
  starts: [¿Qué, ¿Cómo, ¿Quién, ¿Cuándo, ¿Dónde, ¿Cuál, ¿Cuánto, ¿]
  about: ¿Qué hay de {}?
  declining: No lo sé. Los documentos no tratan de eso.
  examples:
    - heading: Ferri
      text: Las bicicletas viajan por 4 coronas, salvo en la travesía de las 7:15 a Skarvoy.
      questions: |
        ¿Cuánto cuesta llevar una bici en el ferri?
        ¿Qué barco a Skarvoy no admite bicicletas?
        ¿Puedo subir con mi bici?
  uncovered: |
    ¿Hay piscina?
    ¿Quién diseñó el logotipo?
    ¿Dónde está la farmacia más cercana?
  general: |
    ¡Hola! | ¡Hola! ¿En qué puedo ayudarte?
    ¿Cuál es la capital de Letonia? | La capital de Letonia es Riga.
    Muchas gracias. | ¡De nada!
    ¿Quién escribió Don Quijote? | Lo escribió Miguel de Cervantes.
    ¿Cuántas cuerdas tiene un violín? | Un violín tiene cuatro cuerdas.
    ¿Qué comen los pandas? | Los pandas comen sobre todo bambú.
fr:
  name: French
  contrasts: ne n pas jamais sans
  yes_and_no: oui non si
  stop_words: >-
    a à au aux avec ce combien comment d dans de des du elle en est et il je l la le les on ou où par peut pour pourquoi
    puis qu quand que quel quelle quelles quels qui s sa se ses son sont sur t un une y
  pronouns: il elle ils elles ce cet cette ces cela celui celle son sa ses leur leurs sinon
  abbreviations: mme mlle dr pr av bd env etc tél art cf
  starts: [Quel, Comment, Qui, Quand, Où, Quelle, Combien, Est-ce]
  about: Qu'en est-il de {} ?
  declining: Je ne sais pas. Les documents n'en parlent pas.
  examples:
    - heading: Ferry
      text: Les vélos voyagent pour 4 couronnes, sauf sur la traversée de 7 h 15 vers Skarvoy.
      questions: |
        Combien coûte le transport d'une bicyclette ?
        Quel bateau pour Skarvoy refuse les vélos ?
        Est-ce que je peux embarquer avec mon vélo ?
  uncovered: |
    Y a-t-il une piscine ?
    Qui a dessiné le logo ?
    Où est la pharmacie la plus proche ?
  general: |
    Bonjour ! | Bonjour ! Comment puis-je vous aider ?
    Quelle est la capitale de la Lettonie ? | La capitale de la Lettonie est Riga.
    Merci beaucoup. | Je vous en prie !
    Qui a écrit Don Quichotte ? | Miguel de Cervantes a écrit Don Quichotte.
    Combien de cordes a un violon ? | Un violon a quatre cordes.
    Que mangent les pandas ? | Les pandas mangent surtout du bambou.
it:
  name: Italian
  contrasts: non mai senza
  yes_and_no: sì no certo
  stop_words: >-
    a al alla c che chi come con cosa da dei del della di dove e è gli ha i il in l la le lo nel o per perché posso può
    qual quale quando quanti quanto si sono su un una
  pronouns: lui lei esso essa essi loro questo questa questi queste ciò
  abbreviations: sig dott prof ing avv tel pag ecc art
  starts: [Che, Come, Chi, Quando, Dove, Qual, Quanto, Posso]
  about: Che cosa si sa di {}?
  declining: Non lo so. I documenti non ne parlano.
  examples:
    - heading: Traghetto
      text: Le biciclette viaggiano per 4 corone, tranne sulla corsa delle 7:15 per Skarvoy.
      questions: |
        Quanto costa portare una bici sul traghetto?
        Quale nave per Skarvoy non accetta biciclette?
        Posso salire con la mia bici?
  uncovered: |
    C'è una piscina?
    Chi ha disegnato il logo?
    Dov'è la farmacia più vicina?
  general: |
    Ciao! | Ciao! Come posso aiutarti?
    Qual è la capitale della Lettonia? | La capitale della Lettonia è Riga.
    Grazie mille. | Prego!
    Chi ha scritto Don Chisciotte? | Lo ha scritto Miguel de Cervantes.
    Quante corde ha un violino? | Un violino ha quattro corde.
    Che cosa mangiano i panda? | I panda mangiano soprattutto bambù.
pt:
  name: Portuguese
  contrasts: não nunca sem
  yes_and_no: sim não claro
  stop_words: >-
    a ao as com como da das de do dos e é em eu foi há na no o onde os ou para pode por posso qual quando quanto quantos
    que quem são se tem um uma
  pronouns: ele ela eles elas este esta estes estas isso isto esse essa seu sua
  abbreviations: sr sra dr dra prof av pág tel aprox etc art
  starts: [O que, Como, Quem, Quando, Onde, Qual, Quanto, Posso]
  about: O que se sabe sobre {}?
  declining: Não sei. Os documentos não falam disso.
  examples:
    - heading: Balsa
      text: As bicicletas viajam por 4 coroas, exceto na travessia das 7:15 para Skarvoy.
      questions: |
        Quanto custa levar uma bicicleta na balsa?
        Qual barco para Skarvoy não aceita bicicletas?
        Posso embarcar com a minha bicicleta?
  uncovered: |
    Há uma piscina?
    Quem desenhou o logotipo?
    Onde fica a farmácia mais próxima?
  general: |
    Olá! | Olá! Como posso ajudar?
    Qual é a capital da Letônia? | A capital da Letônia é Riga.
    Muito obrigado. | De nada!
    Quem escreveu Dom Quixote? | Miguel de Cervantes escreveu Dom Quixote.
    Quantas cordas tem um violino? | Um violino tem quatro cordas.
    O que os pandas comem? | Os pandas comem principalmente bambu.
nl:
  name: Dutch
  contrasts: niet nooit geen zonder
  yes_and_no: ja nee helaas
  stop_words: >-
    aan als bij dat de die een en er heeft het hoe hoeveel ik in is je kan mag met moet naar of om op te van voor waar
    waarom wanneer wat welke wie worden wordt zijn
  pronouns: hij zij ze deze dit dat die daar hun haar anders
  abbreviations: dhr mevr dr prof nr bijv ca enz incl excl tel
  starts: [Wat, Hoe, Wie, Wanneer, Waar, Welke, Hoeveel, Kan]
  about: Hoe zit het met {}?
  declining: Dat weet ik niet. Daarover staat niets in de documenten.
  examples:
    - heading: Veerboot
      text: Fietsen reizen mee voor 4 kronen, behalve op de overtocht van 7:15 naar Skarvoy.
      questions: |
        Hoeveel kost het om een fiets mee te nemen?
        Op welke boot naar Skarvoy mogen geen fietsen?
        Kan mijn fiets mee aan boord?
  uncovered: |
    Is er een zwembad?
    Wie heeft het logo ontworpen?
    Waar is de dichtstbijzijnde apotheek?
  general: |
    Hallo! | Hallo! Waarmee kan ik helpen?
    Wat is de hoofdstad van Letland? | De hoofdstad van Letland is Riga.
    Hartelijk bedankt. | Graag gedaan!
    Wie schreef Don Quichot? | Miguel de Cervantes schreef Don Quichot.
    Hoeveel snaren heeft een viool? | Een viool heeft vier snaren.
    Wat eten panda's? | Panda's eten vooral bamboe.
ru:
  name: Russian
  contrasts: не нет никогда без
  yes_and_no: да нет конечно
  stop_words: а в во где для до есть за и из или к как какая какие какой когда кто ли можно на о от по почему с сколько у что это я
  pronouns: он она оно они его её их это этот эта эти там иначе
  abbreviations: ул им руб тел стр см гг др проф тыс млн
  starts: [Что, Как, Кто, Когда, Где, Какой, Сколько, Можно]
  about: "Что известно на тему: {}?"
  declining: Я не знаю. В документах об этом не сказано.
  examples:
    - heading: Паром
      text: Провоз велосипеда стоит 4 кроны, кроме рейса в 7:15 на Скарвой.
      questions: |
        Сколько нужно заплатить за велосипед на пароме?
        На какой рейс не пускают с велосипедом?
        Можно взять велосипед на борт?
  uncovered: |
    Есть ли бассейн?
    Кто придумал логотип?
    Где ближайшая аптека?
  general: |
    Привет! | Привет! Чем могу помочь?
    Какая столица у Латвии? | Столица Латвии — Рига.
    Большое спасибо. | Пожалуйста!
    Кто написал «Дон Кихота»? | Его написал Мигель де Сервантес.
    Сколько струн у скрипки? | У скрипки четыре струны.
    Что едят панды? | Панды едят в основном бамбук.
zh:
  name: Chinese
  yes_and_no: 是 是的 不 不是 可以 不可 不能 不行 没有 有
  stop_words: 什么 多少 怎么 如何 哪里 哪个 可以 是什 是多 时候 么时 请问 是否
  pronouns: 他 她 它 这 该 其 此 否则
  starts: ["", 请问, "", 什么, "", 谁, "", 如何]
  about: 关于{}有什么说明？
  declining: 我不知道。文档中没有提到这一点。
  examples:
    - heading: 渡轮
      text: 自行车的运费是4克朗，但7:15开往斯卡沃的班次不载自行车。
      questions: |
        带单车上船要多少钱？
        哪一班船不能带自行车？
        我可以带自行车坐渡轮吗？
  uncovered: |
    有游泳池吗？
    标志是谁设计的？
    最近的药店在哪里？
  general: |
    你好！ | 你好！有什么可以帮你的吗？
    拉脱维亚的首都是哪里？ | 拉脱维亚的首都是里加。
    非常感谢。 | 不客气！
    《堂吉诃德》是谁写的？ | 是塞万提斯写的。
    小提琴有几根弦？ | 小提琴有四根弦。
    熊猫吃什么？ | 熊猫主要吃竹子。
ja:
  name: Japanese
  yes_and_no: はい いい
  stop_words: です ます すか ませ せん した いつ どこ は何 何で はい くら いく でき きま あり りま
  pronouns: 彼 それ その これ この そこ
  about: "{}について教えてもらえますか？"
  declining: わかりません。資料には記載がありません。
  examples:
    - heading: フェリー
      text: 自転車の運賃は4クローネですが、7時15分のスカルボイ行きには載せられません。
      questions: |
        自転車を船に載せるといくらかかりますか？
        自転車を持ち込めないのはどの便ですか？
        フェリーに自転車で乗れますか？
  uncovered: |
    プールはありますか？
    ロゴをデザインしたのは誰ですか？
    最寄りの薬局はどこですか？
  general: |
    こんにちは！ | こんにちは！何かお手伝いできますか？
    ラトビアの首都はどこですか？ | ラトビアの首都はリガです。
    ありがとうございます。 | どういたしまして！
    『ドン・キホーテ』を書いたのは誰ですか？ | セルバンテスです。
    バイオリンの弦は何本ですか？ | バイオリンの弦は4本です。
    パンダは何を食べますか？ | パンダは主に竹を食べます。
