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
    Who cleans the windows?
    What should I do about a noisy neighbour?
    How long is the warranty?
    Are there showers?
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
    Is there a fitness room?
    What am I supposed to wear?
    Who is the CEO?
    Who runs the sales department?
    Are extra hours compensated?
    Is there health insurance?
    Are dentist bills covered?
    How many employees are there?
    Is smoking permitted?
    Can I reserve a conference room?
    Do staff get stock options?
    What is on the menu in the cafeteria?
    How does the appraisal work?
    Where can I park?
    How much does parking cost?
    Do I get a company phone?
    How do I ask for a raise?
    What is the salary of a manager?
    Which public holidays are observed?
    Is there a night shift?
    How long is the lunch break?
    Do you provide free snacks?
    Is there a quiet room for naps?
    Can I date a colleague?
    How do I report harassment?
    Where is the first aid kit?
    Do you offer flu shots?
    Is there a counsellor I can talk to?
    Can I transfer to another department?
    Is there a volunteering day?
    How do I change my surname in the records?
    Where do I find my contract?
    Can I post about work on social media?
    Who is the data protection officer?
    Where is the head office?
    What is the postal address?
    Which countries do you operate in?
    How much profit was made last quarter?
    Who owns the business?
    Who are the investors?
    What is the marketing budget?
    Are there any job openings?
    How do I send in my CV?
    Is there a shuttle from the station?
    Is there a lift?
    Where is the mail room?
    How do I order stationery?
    Who fixes the air conditioning?
    Can I put up decorations?
    Are there security cameras?
    Is there a rooftop terrace?
    Can I bring my children along?
    Is there a book club?
    Do you celebrate birthdays?
    When is the next team outing?
    Is there a long-service award?
    Can I get language lessons?
    What happens in a power cut?
    Are headphones provided?
    What is the return policy?
    How do I get a refund?
    How long does delivery take?
    How do I track my order?
    Is shipping free?
    Can I pay in instalments?
    Do you take PayPal?
    Is there a coupon code?
    Do you match a competitor's prices?
    Is gift wrapping available?
    Can I cancel my subscription?
    Is there a free trial?
    Do you have a family plan?
    Are there discounts for seniors?
    Do you sell spare parts?
    Can I trade in my old model?
    Is it available in purple?
    Which sizes does it come in?
    Is it waterproof?
    Is it dishwasher safe?
    How heavy is it?
    Where is it manufactured?
    How long does the battery last?
    Does it support Bluetooth?
    Does it work with Alexa?
    How do I update the firmware?
    How loud is the motor?
    Is the packaging recyclable?
    Does it contain nuts?
    Is there a gluten-free version?
    When is the next version released?
    Is there a dark mode?
    Does it run on Linux?
    Is there an API?
    How do I export to a spreadsheet?
    Can I change my profile picture?
    How do I turn off notifications?
    Which licence is the source code under?
    Where are the servers located?
    Is there a keyboard shortcut for undo?
    Can I become a reseller?
    Do you have an affiliate programme?
    Is there a podcast?
    Can I hold a wedding there?
    Is breakfast included?
    Is there a sauna?
    Do the rooms have a balcony?
    Is there a laundry service?
    Can I leave my luggage?
    How far is the airport?
    Can you call me a taxi?
    Is there a playground?
    Can I have a barbecue?
    Is camping allowed?
    Can I go fishing here?
    Is there a souvenir shop?
    Are there audio guides?
    Where is the nearest cash machine?
    Can you recommend a hotel nearby?
    Can I sublet my flat?
    Am I allowed to paint the walls?
    When is the rubbish collected?
    Who is the landlord?
    How much is the electricity bill?
    What are the tuition fees?
    When are the exams?
    Who is the head teacher?
    Is there a dormitory?
    When is the graduation ceremony?
    Is there a waiting list?
    Is there an age limit?
    Who is the treasurer?
    How do I make a donation?
    When is the annual general meeting?
    Who is the coach?
    What is the mascot called?
    What does the motto mean?
    Who was the architect?
    Has there ever been a lawsuit?
    What is the carbon footprint?
    Are there solar panels?
    What will the weather be tomorrow?
    What time is it now?
    What is my account balance?
    What is my colleague's home address?
    Who won yesterday's match?
    Who is the mayor of Eldermoor?
    What is the population of Varnholt?
    When was the Treaty of Osswick signed?
    How tall is the Brennock lighthouse?
    Who succeeded Duke Aldric?
    What did the Harlow report conclude?
    Why did the Kestrel project fail?
    How much does the Zenith X2 cost?
    Where was Tomas Verrill born?
    What does error E42 mean?
    What is form 17B for?
    I need help with my mortgage.
    I'd like to rent a van.
    My toilet is blocked.
    Tell me about the sponsorship deals.
    Explain the patent policy.
    List the subsidiaries.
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
    How many cards are in a deck? | There are 52 cards in a deck.
    How many bones does an adult have? | An adult has 206 bones.
    Are you a robot? | I'm an AI assistant.
    How do you say thank you in French? | In French, thank you is "merci".
    How do frogs move? | Frogs hop and swim.
    When did the Berlin Wall fall? | The Berlin Wall fell in 1989.
    How many vowels does English have? | English has five vowels.
    Name a programming language. | Python is a programming language.
    What language is spoken in Argentina? | Spanish is spoken in Argentina.
    How many senses do people have? | People have five senses.
    Which country do tacos come from? | Tacos come from Mexico.
    How many rings are on the Olympic flag? | There are five rings on the Olympic flag.
    Is light faster than sound? | Yes, light is much faster than sound.
    How many days does January have? | January has 31 days.
    What is the unit of electric current? | The unit of electric current is the ampere.
    Who led India to independence? | Mahatma Gandhi led India to independence.
    What is a verb? | A verb is a word for an action or a state.
    Why do leaves fall in autumn? | Trees drop their leaves to save water in winter.
    What is a group of wolves called? | A group of wolves is called a pack.
    Are owls active at night? | Yes, most owls are active at night.
    Who founded the Mongol Empire? | The Mongol Empire was founded by Genghis Khan.
    Who wrote the Communist Manifesto? | The Communist Manifesto was written by Karl Marx and Friedrich Engels.
    Which fruit is dried to make a prune? | A plum is dried to make a prune.
    Where is Stonehenge? | Stonehenge is in England.
    How many squares are on a chessboard? | There are 64 squares on a chessboard.
    What is the Roman numeral for ten? | The Roman numeral for ten is X.
    Translate "water" into Spanish. | In Spanish, "water" is "agua".
    What is 1 plus 1? | 1 plus 1 is 2.
    Which vitamin do we get from sunlight? | We get vitamin D from sunlight.
    What color is chocolate? | Chocolate is brown.
    Which element has the symbol Cu? | Copper has the symbol Cu.
    What is a baby sheep called? | A baby sheep is called a lamb.
    Where is Hollywood? | Hollywood is in Los Angeles.
    Name the capital of Serbia. | The capital of Serbia is Belgrade.
    Which organ makes insulin? | The pancreas makes insulin.
    What do we taste with? | We taste with the tongue.
    What is the biggest cat? | The biggest cat is the tiger.
    Who wrote Tom Sawyer? | Tom Sawyer was written by Mark Twain.
    What do you call a doctor for animals? | A doctor for animals is called a veterinarian.
    What is democracy? | Democracy is government by the people, usually through elections.
    Which planet is third from the Sun? | Earth is third from the Sun.
    How many colors are in a rainbow? | There are seven colors in a rainbow.
    Which country has a maple leaf on its flag? | Canada has a maple leaf on its flag.
    What is the capital of Texas? | The capital of Texas is Austin.
    Where is Machu Picchu? | Machu Picchu is in Peru.
    What's the capital of Romania? | The capital of Romania is Bucharest.
    What can you do? | I can answer your questions.
    What follows lightning? | Thunder follows lightning.
    Is seven an even number? | No, seven is odd.
    Which day comes before Saturday? | Friday comes before Saturday.
    What is the capital of Ukraine? | The capital of Ukraine is Kyiv.
    How many grams are in a kilogram? | There are 1,000 grams in a kilogram.
    Which particle has a negative charge? | The electron has a negative charge.
    What is the opposite of happy? | The opposite of happy is sad.
    What is the center of an atom called? | The center of an atom is called the nucleus.
    Who lost the Battle of Waterloo? | Napoleon lost the Battle of Waterloo.
    What is the opposite of wet? | The opposite of wet is dry.
    Who discovered radium? | Radium was discovered by Marie Curie.
    Give me an idea for dinner. | How about a vegetable stir-fry with rice?
    Which sea lies between Europe and Africa? | The Mediterranean Sea lies between Europe and Africa.
    What is a herbivore? | A herbivore is an animal that eats only plants.
    How many wings does a butterfly have? | A butterfly has four wings.
    What causes a rainbow? | A rainbow is caused by sunlight passing through raindrops.
    What tool drives in a nail? | A hammer drives in a nail.
    Who composed Swan Lake? | Swan Lake was composed by Tchaikovsky.
    What is a comet made of? | A comet is made of ice and dust.
    What is the opposite of left? | The opposite of left is right.
    Who invented dynamite? | Dynamite was invented by Alfred Nobel.
    What do we get from sheep? | We get wool from sheep.
    When was the Battle of Hastings? | The Battle of Hastings was in 1066.
    What is the fastest bird? | The fastest bird is the peregrine falcon.
    In which city is the Louvre? | The Louvre is in Paris.
    Which metal is liquid at room temperature? | Mercury is liquid at room temperature.
    How many strings does a violin have? | A violin has four strings.
    What do you call it when a liquid turns into gas? | It is called evaporation.
    On which continent is Canada? | Canada is in North America.
    What is chocolate made from? | Chocolate is made from cocoa beans.
    Which animal has black and white stripes? | The zebra has black and white stripes.
    Who wrote the Odyssey? | The Odyssey was written by Homer.
    Why do we sweat? | We sweat to cool the body.
    Who painted Water Lilies? | Water Lilies was painted by Claude Monet.
    Which country is Sydney in? | Sydney is in Australia.
    Does wood float? | Yes, most wood floats.
    Is seawater salty? | Yes, seawater is salty.
    Tell me about elephants. | Elephants are large, intelligent mammals that live in Africa and Asia.
    What causes earthquakes? | Earthquakes are caused by the movement of tectonic plates.
    Where do polar bears live? | Polar bears live in the Arctic.
    Do trees need sunlight? | Yes, trees need sunlight to grow.
    Which instrument do you hit with sticks? | You hit drums with sticks.
    Which animal can change its color? | The chameleon can change its color.
    What is half of 100? | Half of 100 is 50.
    Where is the Great Barrier Reef? | The Great Barrier Reef is off the coast of Australia.
    Who invented the airplane? | The airplane was invented by the Wright brothers.
    How does sound travel? | Sound travels in waves.
    What is the unit of force? | The unit of force is the newton.
    Which river flows through Vienna? | The Danube flows through Vienna.
    How many years are in a millennium? | There are 1,000 years in a millennium.
    What is a baby cow called? | A baby cow is called a calf.
    What is the smallest bird? | The smallest bird is the hummingbird.
    What is the plural of "child"? | The plural of "child" is "children".
    What is the chemical formula of table salt? | The chemical formula of table salt is NaCl.
    Suggest a hobby. | You could try drawing or gardening.
    Which country is Istanbul in? | Istanbul is in Turkey.
    What's 4 plus 4? | 4 plus 4 is 8.
    What is the chemical symbol for silver? | The chemical symbol for silver is Ag.
    Tell me a fun fact. | An octopus has three hearts.
    Which is the smallest ocean? | The smallest ocean is the Arctic Ocean.
    Who was Aristotle? | Aristotle was an ancient Greek philosopher.
    Where does the Pope live? | The Pope lives in Vatican City.
    What is the brightest star in the night sky? | The brightest star in the night sky is Sirius.
    Describe a sunset. | The sun sinks low, and the sky glows orange and pink.
    How many eggs are in a dozen? | There are 12 eggs in a dozen.
    What is the chemical symbol for calcium? | The chemical symbol for calcium is Ca.
    What is the first letter of the Greek alphabet? | The first letter of the Greek alphabet is alpha.
    What is the capital of Chile? | The capital of Chile is Santiago.
    Hey | Hey! What would you like to know?
    Who painted The Scream? | The Scream was painted by Edvard Munch.
    What is the study of living things called? | The study of living things is called biology.
    How many teeth does an adult have? | An adult has 32 teeth.
    Can bats fly? | Yes, bats can fly.
    How many degrees are in a right angle? | There are 90 degrees in a right angle.
    Which animal says meow? | A cat says meow.
    What does the Earth orbit? | The Earth orbits the Sun.
    How many centimeters are in a meter? | There are 100 centimeters in a meter.
    What is the plural of mouse? | The plural of mouse is mice.
    Who was the first person in space? | The first person in space was Yuri Gagarin.
    Where are the Alps? | The Alps are in Europe.
    Which country is Munich in? | Munich is in Germany.
    Which mountains run along South America? | The Andes run along South America.
    What's the opposite of early? | The opposite of early is late.
    How many toes do people have? | People have ten toes.
    Who is the Norse god of thunder? | The Norse god of thunder is Thor.
    When is Valentine's Day? | Valentine's Day is on February 14.
    What is the holy book of Islam? | The holy book of Islam is the Quran.
    What is 2 times 8? | 2 times 8 is 16.
    What color is an emerald? | An emerald is green.
    Do you know the capital of Afghanistan? | The capital of Afghanistan is Kabul.
    How many lungs do we have? | We have two lungs.
    Write a sentence about rain. | Soft rain tapped on the window all night.
    How do I make tea? | Pour boiling water over the leaves, and let them steep for a few minutes.
    Which company makes Windows? | Microsoft makes Windows.
    Good evening! | Good evening! How can I help?
    What is the formula of methane? | The formula of methane is CH4.
    Do snakes have legs? | No, snakes have no legs.
    Which season is the warmest? | Summer is the warmest season.
    Which band sang Hey Jude? | The Beatles sang Hey Jude.
    Which word rhymes with cat? | Hat rhymes with cat.
    What do you use to cut paper? | You use scissors to cut paper.
    How are you today? | I'm well, thank you. How can I help?
    Which organ filters the blood? | The kidneys filter the blood.
    How many sides does a rectangle have? | A rectangle has four sides.
    What is 7 + 7? | 7 + 7 = 14.
    Who created Mickey Mouse? | Mickey Mouse was created by Walt Disney.
    Which country is shaped like a boot? | Italy is shaped like a boot.
    What do koalas eat? | Koalas eat eucalyptus leaves.
    Which is bigger, 15 or 50? | 50 is bigger.
    Good night. | Good night! Sleep well.
    What is the largest state in the US? | The largest state is Alaska.
    What is the capital of Indonesia? | The capital of Indonesia is Jakarta.
    What does "ancient" mean? | "Ancient" means very old.
    What is the past tense of "go"? | The past tense of "go" is "went".
    Who directed Jaws? | Jaws was directed by Steven Spielberg.
    What is molten rock called? | Molten rock is called magma, or lava above the ground.
    Which continent is Poland in? | Poland is in Europe.
    How do I get the length of a list in Python? | Use len(my_list).
    Where is the Golden Gate Bridge? | The Golden Gate Bridge is in San Francisco.
    What does HTML stand for? | HTML stands for HyperText Markup Language.
    Thank you very much! | You're very welcome.
    Who founded psychoanalysis? | Psychoanalysis was founded by Sigmund Freud.
    Who is the author of Dracula? | The author of Dracula is Bram Stoker.
    What shape is a ball? | A ball is a sphere.
    Which city is the capital of Colombia? | The capital of Colombia is Bogota.
    Where is Chicago? | Chicago is in Illinois, in the United States.
    Which currency does Germany use? | Germany uses the euro.
    What color are sunflowers? | Sunflowers are yellow.
    How many days are in April? | There are 30 days in April.
    What does UN stand for? | UN stands for United Nations.
    How long is a marathon? | A marathon is about 42 kilometers long.
    What is the capital of the Philippines? | The capital of the Philippines is Manila.
    Who sang Thriller? | Thriller was sung by Michael Jackson.
    Who wrote Alice in Wonderland? | Alice in Wonderland was written by Lewis Carroll.
    List the primary colors. | The primary colors are red, yellow and blue.
    What continent is Mongolia on? | Mongolia is in Asia.
    In which country is Venice? | Venice is in Italy.
    Which organ digests food? | The stomach and the intestines digest food.
    What does RAM stand for? | RAM stands for random access memory.
    Which river is sacred in India? | The Ganges is sacred in India.
    What is the green pigment in leaves called? | The green pigment in leaves is called chlorophyll.
    What is the largest land animal? | The largest land animal is the African elephant.
    What language is spoken in the Netherlands? | Dutch is spoken in the Netherlands.
    Who was the last queen of ancient Egypt? | The last queen of ancient Egypt was Cleopatra.
    What is a black hole? | A black hole is a region of space from which not even light can escape.
    Who composed The Magic Flute? | The Magic Flute was composed by Mozart.
    What is the capital of Iceland? | The capital of Iceland is Reykjavik.
    What is the hottest planet? | The hottest planet is Venus.
    In which game do you say checkmate? | You say checkmate in chess.
    What is the symbol for helium? | The symbol for helium is He.
    What points north? | A compass points north.
    Which is the shortest month? | The shortest month is February.
    Which tree grows from an acorn? | An oak grows from an acorn.
    In which city is the Kremlin? | The Kremlin is in Moscow.
    What is a volcano? | A volcano is a mountain that erupts with lava and ash.
    What is the chemical symbol for carbon? | The chemical symbol for carbon is C.
    Which country has the city of Rio de Janeiro? | Rio de Janeiro is in Brazil.
    Which gas makes balloons float? | Helium makes balloons float.
    Who gave the "I Have a Dream" speech? | Martin Luther King Jr. gave that speech.
    What does "adios" mean? | "Adios" means goodbye.
    What is 5 times 5? | 5 times 5 is 25.
    Name three animals. | Dogs, lions and horses are animals.
    How many keys does a piano have? | A piano has 88 keys.
    Which vitamin are oranges rich in? | Oranges are rich in vitamin C.
    Which language did the Romans speak? | The Romans spoke Latin.
    How often are the Summer Olympics held? | The Summer Olympics are held every four years.
    Why do birds migrate? | Birds migrate to find food and warmer weather.
    In which year did the Soviet Union collapse? | The Soviet Union collapsed in 1991.
    How fast does light travel? | Light travels at about 300,000 kilometers per second.
    What is the opposite of heavy? | The opposite of heavy is light.
    What color do red and blue make? | Red and blue make purple.
    Which month comes after June? | July comes after June.
    What is the longest bone in the body? | The longest bone is the femur.
    OK, got it. | Good. Let me know if you have more questions.
    Which sport did Pele play? | Pele played soccer.
    Is Pluto a planet? | No, Pluto is a dwarf planet.
    How many bits are in a byte? | There are eight bits in a byte.
    Who wrote The Raven? | The Raven was written by Edgar Allan Poe.
    When do bears hibernate? | Bears hibernate in winter.
    What is energy of motion called? | Energy of motion is called kinetic energy.
    Who wrote Moby-Dick? | Moby-Dick was written by Herman Melville.
    How many faces does a cube have? | A cube has six faces.
    In what year was the Magna Carta signed? | The Magna Carta was signed in 1215.
    Who wrote To Kill a Mockingbird? | To Kill a Mockingbird was written by Harper Lee.
    What do spiders spin? | Spiders spin webs.
    I passed my exam! | Congratulations! Well done.
    I have a question. | Go ahead, I'm listening.
    What is the capital of Wales? | The capital of Wales is Cardiff.
    Where do birds lay their eggs? | Birds lay their eggs in nests.
    What is the official language of Iran? | The official language of Iran is Persian.
    Where is the Leaning Tower? | The Leaning Tower is in Pisa, Italy.
    Who invented the World Wide Web? | The World Wide Web was invented by Tim Berners-Lee.
    What is a prime number? | A prime number can be divided only by one and by itself.
    On which continent is Nigeria? | Nigeria is in Africa.
    In which country is Shanghai? | Shanghai is in China.
    How many arms does a starfish have? | A starfish has five arms.
    What is the largest moon of Saturn? | The largest moon of Saturn is Titan.
    What is the square root of 9? | The square root of 9 is 3.
    How do I cook pasta? | Boil it in salted water until it is tender, then drain it.
    Capital of Syria? | The capital of Syria is Damascus.
    What is inflation? | Inflation is a general rise in prices.
    When did the American Civil War begin? | The American Civil War began in 1861.
    Complete the saying: better late than | Better late than never.
    What is the main ingredient of guacamole? | The main ingredient of guacamole is avocado.
    Is a shark a fish? | Yes, a shark is a fish.
    What is the smallest unit of life? | The smallest unit of life is the cell.
    What color are strawberries? | Strawberries are red.
    What is 9 minus 2? | 9 minus 2 is 7.
    That's interesting. | I'm glad you think so.
    What do tadpoles grow into? | Tadpoles grow into frogs.
    What is the currency of Russia? | The currency of Russia is the ruble.
    How long does a human pregnancy last? | A human pregnancy lasts about nine months.
    What do astronomers look through? | Astronomers look through telescopes.
    Which part of a plant takes up water? | The roots take up water.
    Which planet is farthest from the Sun? | Neptune is farthest from the Sun.
    How old is the Earth? | The Earth is about 4.5 billion years old.
    How do I find the area of a rectangle? | Multiply its length by its width.
    What is the largest bird? | The largest bird is the ostrich.
    What is a glacier? | A glacier is a large mass of slowly moving ice.
    What color is milk? | Milk is white.
    What is 100 minus 1? | 100 minus 1 is 99.
    Where does the sun set? | The sun sets in the west.
    What is the smallest country? | The smallest country is Vatican City.
    What money is used in China? | China uses the yuan.
    Is a tomato a fruit? | Yes, a tomato is a fruit.
    How many legs does a horse have? | A horse has four legs.
    What protects the brain? | The skull protects the brain.
    What force slows a sliding box? | Friction slows a sliding box.
    In which state is the Grand Canyon? | The Grand Canyon is in Arizona.
    What is 7 times 6? | 7 times 6 is 42.
    How many wheels does a unicycle have? | A unicycle has one wheel.
    Which number comes after 19? | 20 comes after 19.
    Explain what a vaccine does. | A vaccine teaches the immune system to fight a disease.
    What is the capital of Turkey? | The capital of Turkey is Ankara.
    Who is the king of the Greek gods? | The king of the Greek gods is Zeus.
    What is the largest island? | The largest island is Greenland.
    What is the capital of the Netherlands? | The capital of the Netherlands is Amsterdam.
    What is paper made from? | Paper is made from wood.
    Where is Mount Fuji? | Mount Fuji is in Japan.
    How many ounces are in a pound? | There are 16 ounces in a pound.
    What color is an elephant? | An elephant is gray.
    What is the currency of Mexico? | The currency of Mexico is the peso.
    Nice to meet you. | Nice to meet you too!
    What are French fries made of? | French fries are made of potatoes.
    Why is the sky dark at night? | Our side of the Earth faces away from the Sun.
    What is 10 plus 20? | 10 plus 20 is 30.
    What language do they speak in Quebec? | They speak French in Quebec.
    Who wrote The Republic? | The Republic was written by Plato.
    What is the biggest city in Pakistan? | The biggest city in Pakistan is Karachi.
    Which sport uses a hoop? | Basketball uses a hoop.
    Give me another word for "begin". | Another word for "begin" is "start".
    What is the value of pi? | The value of pi is about 3.14.
    Where do camels live? | Camels live in deserts.
    What is the deepest lake? | The deepest lake is Lake Baikal.
    What is 6 plus 3? | 6 plus 3 is 9.
    Can fish breathe underwater? | Yes, fish breathe with their gills.
    What do beavers build? | Beavers build dams.
    How many oceans are there? | There are five oceans.
    What is the highest mountain in Africa? | The highest mountain in Africa is Kilimanjaro.
    Recommend a classic novel. | Try Jane Eyre by Charlotte Bronte.
    How many moons does Mars have? | Mars has two moons.
    Is the Sun hot? | Yes, the Sun is very hot.
    Which company makes the PlayStation? | Sony makes the PlayStation.
    What do we hear with? | We hear with our ears.
    Name a fruit. | An apple is a fruit.
    Who created Sherlock Holmes? | Sherlock Holmes was created by Arthur Conan Doyle.
    What is a metaphor? | A metaphor describes one thing as if it were another.
    How can I get better at chess? | Play often, solve puzzles and study your lost games.
    Who was Nelson Mandela? | Nelson Mandela fought apartheid and became president of South Africa.
    What is an algorithm? | An algorithm is a list of steps that solves a problem.
    What color is a flamingo? | A flamingo is pink.
    How many feet are in a yard? | There are three feet in a yard.
    In which country is Zurich? | Zurich is in Switzerland.
    What is the last month of the year? | The last month of the year is December.
    Who founded Facebook? | Facebook was founded by Mark Zuckerberg.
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
